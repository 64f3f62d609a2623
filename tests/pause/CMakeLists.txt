# Programs that link the library and are paused, on the simulation.
if(NOT TARGET vrampool-preload)
  return()
endif()

add_executable(sleeper sleeper.cpp)
target_compile_options(sleeper PRIVATE -O1)
target_link_libraries(sleeper PRIVATE sim_control sim_cuda vrampool)

vrampool_test(pause_tests
  SOURCES by_hand_test.cpp faults_test.cpp sharing_test.cpp
  LIBRARIES test_support)
target_compile_definitions(pause_tests PRIVATE SANITIZED=$<BOOL:${VRAMPOOL_SANITIZE}>)
add_dependencies(pause_tests sleeper)
