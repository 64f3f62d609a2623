# Named segments, with real processes. Like the integration tests, they use four simulated GPUs, or
# with VRAMPOOL_TEST_DRIVER=real the machine's own.
vrampool_test(segment_tests
  SOURCES cache_test.cpp command_test.cpp interrupted_test.cpp lifetime_test.cpp opening_test.cpp
          owners_test.cpp placement_test.cpp restart_test.cpp
  LIBRARIES gpu_support test_support)
