# Checks of the driver itself. They use the simulation, unless VRAMPOOL_TEST_DRIVER=real.
# docs/gpu-kit.md says how to take them to a GPU.

add_library(gpu_support STATIC
  support/driver.cpp support/kernels.cpp support/memory.cpp support/peer.cpp)
target_compile_options(gpu_support PRIVATE ${VRAMPOOL_TEST_OPTIONS})
target_link_libraries(gpu_support PUBLIC sim_control)

add_executable(gpu_peer gpu_peer.cpp)
add_executable(gpu_probe
  probe/calls.cpp probe/costs.cpp probe/main.cpp probe/monitor.cpp probe/other_thread.cpp
  probe/sharing.cpp)
foreach(program gpu_peer gpu_probe)
  target_compile_options(${program} PRIVATE ${VRAMPOOL_TEST_OPTIONS})
  target_link_libraries(${program} PRIVATE gpu_support)
endforeach()

vrampool_test(contract_tests
  SOURCES contract/backend_test.cpp contract/memory_test.cpp contract/stream_test.cpp
  LIBRARIES device gpu_support)
add_dependencies(contract_tests gpu_peer)
add_dependencies(gpu_probe gpu_peer)

add_test(NAME Probe.EveryUnknownGetsAnAnswer COMMAND gpu_probe unknowns)
set_tests_properties(Probe.EveryUnknownGetsAnAnswer
  PROPERTIES FAIL_REGULAR_EXPRESSION "CRASHED;HUNG;WRONG BYTES;STILL IN USE" TIMEOUT 300)

add_test(NAME GpuKit.TheRunnerReportsEachOutcomeAndKeepsItsLimits
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/runner_test.sh $<TARGET_FILE_DIR:gpu_probe>)

add_test(NAME GpuKit.ThePtxAssembles COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/ptx_test.sh)

# For the kit alone: they measure times, and wait for kernels that take seconds.
add_executable(fault_tests faults/full_gpu_test.cpp faults/reclaim_test.cpp)
target_compile_options(fault_tests PRIVATE ${VRAMPOOL_TEST_OPTIONS})
target_link_libraries(fault_tests PRIVATE gpu_support test_support GTest::gtest_main)

add_executable(gpu_allocators allocators.cpp)
target_link_libraries(gpu_allocators PRIVATE gpu_support trace vrampool)

# A sanitized library cannot be linked into a plain program.
if(NOT VRAMPOOL_SANITIZE)
  add_test(NAME GpuKit.ItsReportHasAMachinesCostsAndMakesAnother
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/costs_test.sh $<TARGET_FILE_DIR:gpu_probe>)
  add_test(NAME Examples.TheCudaProgramBuildsWithFindPackageAndRuns
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cuda_example_test.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(Examples.TheCudaProgramBuildsWithFindPackageAndRuns
    PROPERTIES TIMEOUT 300)
endif()
