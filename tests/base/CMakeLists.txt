vrampool_test(base_tests SOURCES base_test.cpp LIBRARIES base)
