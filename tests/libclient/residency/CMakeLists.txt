vrampool_test(residency_tests
  SOURCES host_test.cpp ${PROJECT_SOURCE_DIR}/libclient/residency/host.cpp
  LIBRARIES test_support)
