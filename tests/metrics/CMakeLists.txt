vrampool_test(metrics_tests SOURCES schema_test.cpp LIBRARIES documents daemon)
