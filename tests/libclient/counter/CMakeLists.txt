if(TARGET books)
  vrampool_test(counter_tests SOURCES books_test.cpp sizes_test.cpp LIBRARIES books)
endif()
