vrampool_test(unit_tests
  SOURCES base_test.cpp heap_test.cpp ipc_test.cpp npy_data_test.cpp shadow_heap.cpp
  LIBRARIES heap ipc npy)
# The model is checked after every operation, which takes minutes without optimisation.
set_source_files_properties(shadow_heap.cpp PROPERTIES COMPILE_OPTIONS -O1)

if(TARGET torch_headers)
  vrampool_test(adapter_tests SOURCES live_blocks_test.cpp LIBRARIES torch_headers)
  # Without it, the assertions in PyTorch's headers need its libraries.
  target_compile_definitions(adapter_tests PRIVATE NDEBUG)
endif()
