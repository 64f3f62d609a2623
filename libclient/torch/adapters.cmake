# The wheel's adapters: two for each release of PyTorch in VRAMPOOL_TORCH_HEADERS.

# An adapter needs only the names of PyTorch's libraries. It gets those that are loaded, and through
# them whichever CUDA runtime they use.
file(CONFIGURE OUTPUT nothing.c CONTENT "")
foreach(name c10 c10_cuda torch_cuda)
  add_library(named_${name} SHARED ${CMAKE_CURRENT_BINARY_DIR}/nothing.c)
  set_target_properties(named_${name} PROPERTIES
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

file(GLOB lists ${VRAMPOOL_TORCH_HEADERS}/*/adapters)
foreach(list ${lists})
  cmake_path(REPLACE_FILENAME list include OUTPUT_VARIABLE headers)
  file(STRINGS ${list} adapters)
  list(POP_FRONT adapters new_abi)
  foreach(adapter ${adapters})
    string(REGEX MATCH "^[a-z]+" backend ${adapter})
    torch_module(${adapter} ${backend}_allocator.cpp ${new_abi})
    target_include_directories(${adapter} SYSTEM PRIVATE ${headers})
    target_compile_options(${adapter} PRIVATE -fno-plt -g0)
    target_link_options(${adapter} PRIVATE LINKER:--no-as-needed)
    target_link_libraries(${adapter} PRIVATE named_c10)
    if(backend STREQUAL "cuda")
      target_link_libraries(${adapter} PRIVATE cuda_headers named_c10_cuda named_torch_cuda)
    endif()
    set_target_properties(${adapter} PROPERTIES
      PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/adapters
      INSTALL_RPATH $ORIGIN/..)
    install(TARGETS ${adapter} DESTINATION vrampool/native/lib/adapters COMPONENT wheel)
  endforeach()
endforeach()
