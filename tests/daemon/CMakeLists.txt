add_subdirectory(policy)

vrampool_test(daemon_tests
  SOURCES fakes.cpp rig.cpp history/job_store_test.cpp
          jobs/joining_test.cpp jobs/operators_test.cpp jobs/roster_test.cpp
          memory/credits_test.cpp memory/grants_test.cpp memory/loans_test.cpp
          memory/outside_test.cpp memory/private_segments_test.cpp memory/rooms_test.cpp
          named/layout_test.cpp named/segments_test.cpp
          queue/needs_test.cpp queue/placements_test.cpp
          report/reports_test.cpp system/config_test.cpp transport/dispatcher_test.cpp
  LIBRARIES daemon GTest::gmock)
target_compile_definitions(daemon_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
