vrampool_test(policy_tests
  SOURCES
    arbiter_test.cpp audit_test.cpp cache_test.cpp card_test.cpp courtesy_test.cpp
    handover_test.cpp history_test.cpp outlook_test.cpp pause_test.cpp placement_test.cpp
    probing_test.cpp shares_test.cpp waiting_test.cpp oracle.cpp scene.cpp world.cpp
  LIBRARIES policy GTest::gmock)
