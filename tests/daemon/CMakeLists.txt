add_subdirectory(policy)

vrampool_test(daemon_tests
  SOURCES memory/outside_test.cpp named/layout_test.cpp system/config_test.cpp
  LIBRARIES daemon GTest::gmock)
