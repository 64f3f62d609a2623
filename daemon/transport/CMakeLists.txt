target_sources(daemon PRIVATE
  dispatcher.cpp event_loop.cpp listener.cpp reply.cpp socket_session.cpp)
