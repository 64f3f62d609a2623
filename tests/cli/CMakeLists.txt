vrampool_test(cli_tests SOURCES formats/npy_data_test.cpp LIBRARIES npy)
