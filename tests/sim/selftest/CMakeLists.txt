vrampool_test(sim_tests
  SOURCES context_memory_test.cpp costs_test.cpp kernels_test.cpp machine_test.cpp memory_test.cpp
          pools_test.cpp runtime_test.cpp work_test.cpp
  LIBRARIES sim_control sim_cuda sim_nvml sim_runtime GTest::gmock)

# A sanitized library cannot be preloaded into a plain Python.
if(NOT VRAMPOOL_SANITIZE)
  foreach(expandable False True)
    set(name SimTorch.StockPyTorchRunsWithExpandableSegments${expandable})
    add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/torch_on_sim.sh
                                  $<TARGET_FILE:vrampool-sim> ${VRAMPOOL_TORCH_PYTHON})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300
      ENVIRONMENT PYTORCH_CUDA_ALLOC_CONF=expandable_segments:${expandable})
  endforeach()
endif()

add_test(NAME SimRuntime.ReachesTheDriverOnlyThroughGetProcAddress
         COMMAND sh -c "symbols=$(${CMAKE_NM} -Du \"$0\") && ! echo \"$symbols\" | grep -E ' (cu[A-Z]|vrampool_sim)'"
                 $<TARGET_FILE:sim_runtime>)
