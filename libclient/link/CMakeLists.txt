add_library(link STATIC
  channel.cpp client_options.cpp connection.cpp fork.cpp greeting.cpp holdings.cpp inbox.cpp
  interrupt.cpp joiner.cpp kept_fds.cpp lease.cpp membership.cpp pool_terms.cpp received.cpp)
target_link_libraries(link PUBLIC device ipc)
target_include_directories(link PUBLIC ../include)
