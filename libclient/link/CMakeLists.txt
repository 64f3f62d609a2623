add_library(link STATIC connection.cpp fork.cpp interrupt.cpp joiner.cpp kept_fds.cpp)
target_link_libraries(link PUBLIC device ipc)
target_include_directories(link PUBLIC ../include)
