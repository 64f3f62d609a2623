vrampool_test(ipc_tests SOURCES ipc_test.cpp successor_test.cpp LIBRARIES ipc)
