vrampool_test(heap_tests SOURCES heap/heap_test.cpp heap/shadow_heap.cpp LIBRARIES heap)
# The model is checked after every operation, which takes minutes without optimisation.
set_source_files_properties(heap/shadow_heap.cpp PROPERTIES COMPILE_OPTIONS -O1)

if(TARGET torch_headers)
  vrampool_test(adapter_tests SOURCES torch/live_blocks_test.cpp LIBRARIES torch_headers)
  # Without it, the assertions in PyTorch's headers need its libraries.
  target_compile_definitions(adapter_tests PRIVATE NDEBUG)
endif()
