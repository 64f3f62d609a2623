# What docs/failure.md and docs/security.md promise, with real processes.

add_executable(busy_client busy_client.cpp)
target_compile_options(busy_client PRIVATE ${VRAMPOOL_TEST_OPTIONS})
target_link_libraries(busy_client PRIVATE gpu_support vrampool)
add_library(directory MODULE directory.cpp)

vrampool_test(failure_tests
  SOURCES
    counters_test.cpp
    damaged_state_test.cpp
    directory_test.cpp
    driver_test.cpp
    kernel_test.cpp
    late_memory_test.cpp
    lost_state_test.cpp
    neighbour_test.cpp
    privacy_test.cpp
    quantities_test.cpp
    raw_client.cpp
    restart_test.cpp
    users_test.cpp
  LIBRARIES daemon gpu_support test_support)
target_compile_definitions(failure_tests PRIVATE DIRECTORY="$<TARGET_FILE:directory>")
add_dependencies(failure_tests busy_client directory)
