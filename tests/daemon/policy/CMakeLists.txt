vrampool_test(policy_tests
  SOURCES arbiter_test.cpp audit_test.cpp card_test.cpp history_test.cpp world.cpp
  LIBRARIES policy GTest::gmock)
