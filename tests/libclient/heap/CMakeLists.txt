vrampool_test(heap_tests
  SOURCES cargo_test.cpp floor_watch_test.cpp grower_test.cpp heap_test.cpp shadow_heap.cpp
  LIBRARIES heap)
# The model is checked after every operation, which takes minutes without optimisation.
set_source_files_properties(shadow_heap.cpp PROPERTIES COMPILE_OPTIONS -O1)
