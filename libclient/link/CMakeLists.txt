add_library(link STATIC
  channel.cpp connection.cpp inbox.cpp fork.cpp greeting.cpp holdings.cpp interrupt.cpp
  joiner.cpp kept_fds.cpp lease.cpp membership.cpp received.cpp pool_terms.cpp)
target_link_libraries(link PUBLIC device ipc)
target_include_directories(link PUBLIC ../include)
