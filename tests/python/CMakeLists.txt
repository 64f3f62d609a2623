# A sanitized library cannot be loaded into a plain Python.
if(VRAMPOOL_SANITIZE)
  return()
endif()

# One CTest test a file, so that they run side by side.
file(GLOB files CONFIGURE_DEPENDS test_*.py beside_stock/test_*.py)
foreach(file ${files})
  cmake_path(GET file STEM name)
  add_test(NAME Python.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${VRAMPOOL_TORCH_PYTHON} -m pytest ${file})
  set_tests_properties(Python.${name} PROPERTIES TIMEOUT 900 COST 100)
endforeach()

if(TARGET torch_cuda_headers)
  add_library(torch_extension MODULE extension.cpp)
  target_compile_options(torch_extension PRIVATE ${VRAMPOOL_TEST_OPTIONS})
  target_link_libraries(torch_extension PRIVATE torch_cuda_libraries)
endif()
