# Unchanged CUDA programs under the preload, on the simulation.
if(NOT TARGET vrampool-preload)
  return()
endif()

# preload_fixture(KIND NAME SOURCE LIBRARIES...): a program or a library, beside the tests.
function(preload_fixture kind name source)
  if(kind STREQUAL "program")
    add_executable(${name} ${source})
  else()
    add_library(${name} ${kind} ${source})
  endif()
  set_target_properties(${name} PROPERTIES
    CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_compile_options(${name} PRIVATE ${VRAMPOOL_TEST_OPTIONS})
  target_link_libraries(${name} PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS} ${ARGN})
  set(fixtures ${fixtures} ${name} PARENT_SCOPE)
endfunction()

preload_fixture(program cuda_program programs/cuda_program.cpp sim_cuda vrampool)
preload_fixture(program look_ups programs/look_ups.cpp)
preload_fixture(MODULE cuda_plugin programs/cuda_plugin.cpp sim_cuda)
preload_fixture(MODULE other_preload programs/other_preload.cpp)
preload_fixture(SHARED future_driver programs/future_driver.cpp)
set_target_properties(future_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/future)
target_link_options(future_driver PRIVATE LINKER:-Bsymbolic)
preload_fixture(program future_program programs/future_program.cpp future_driver)

set(sanitized true)
if(NOT VRAMPOOL_SANITIZE)
  set(sanitized false)
  foreach(sanitizer address thread)
    preload_fixture(program cuda_program_${sanitizer} programs/cuda_program.cpp sim_cuda vrampool)
    target_compile_options(cuda_program_${sanitizer} PRIVATE -fsanitize=${sanitizer})
    target_link_options(cuda_program_${sanitizer} PRIVATE -fsanitize=${sanitizer})
  endforeach()
endif()

vrampool_test(preload_tests
  SOURCES beside_heap_test.cpp card_test.cpp counting_test.cpp credit_test.cpp harm_test.cpp
          run_test.cpp
  LIBRARIES test_support)
target_compile_definitions(preload_tests PRIVATE
  PRELOAD="$<TARGET_FILE:vrampool-preload>" SANITIZED=${sanitized})
add_dependencies(preload_tests ${fixtures})
