# The daemon, the library and the command, as real processes. They use the cuda backend on four
# simulated GPUs, or with VRAMPOOL_TEST_DRIVER=real on the machine's own.
vrampool_test(integration_tests
  SOURCES
    adapter_calls_test.cpp
    administration_test.cpp
    courtesy_test.cpp
    daemon_test.cpp
    field_faults_test.cpp
    headroom_test.cpp
    history_test.cpp
    lending_test.cpp
    library_test.cpp
    naming_test.cpp
    nccl_test.cpp
    options_test.cpp
    peers_test.cpp
    placement_test.cpp
    reclaimer_test.cpp
    replay_test.cpp
    run_process_test.cpp
    run_test.cpp
    sharing_test.cpp
    streams_test.cpp
    successor_test.cpp
    turns_test.cpp
    waiting_test.cpp
  LIBRARIES gpu_support test_support trace verifier GTest::gmock)

if(VRAMPOOL_SANITIZE)
  set_source_files_properties(field_faults_test.cpp PROPERTIES COMPILE_DEFINITIONS SANITIZED)
else()
  add_test(NAME Demo.FourJobsFailInSharesAndFinishInThePool
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/demo.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(Demo.FourJobsFailInSharesAndFinishInThePool PROPERTIES TIMEOUT 300)
endif()
