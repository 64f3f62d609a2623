if(TARGET torch_headers)
  vrampool_test(adapter_tests SOURCES tally_test.cpp LIBRARIES torch_headers)
  # Without it, the assertions in PyTorch's headers need its libraries.
  target_compile_definitions(adapter_tests PRIVATE NDEBUG)
endif()
