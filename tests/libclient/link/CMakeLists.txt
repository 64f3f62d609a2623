vrampool_test(link_tests
  SOURCES channel_test.cpp holdings_test.cpp membership_test.cpp LIBRARIES link)
