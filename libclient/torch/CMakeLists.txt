# For one that throws into PyTorch, and so shares its libstdc++. In a portable build it is linked
# against an old one, and takes what that lacks from the compiler's own.
function(torch_module target source new_abi)
  add_library(${target} MODULE ${source})
  target_compile_definitions(${target} PRIVATE _GLIBCXX_USE_CXX11_ABI=${new_abi})
  target_link_libraries(${target} PRIVATE vrampool)
  if(VRAMPOOL_OLD_LIBSTDCXX)
    target_link_libraries(${target} PRIVATE ${VRAMPOOL_OLD_LIBSTDCXX})
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
  endif()
endfunction()

# For CUDAPluggableAllocator, with each of libstdc++'s two kinds of std::string. It finds libvrampool
# beside itself, wherever the two are put.
torch_module(vrampool-pluggable pluggable.cpp 1)
torch_module(vrampool-pluggable-abi0 pluggable.cpp 0)
set_target_properties(vrampool-pluggable vrampool-pluggable-abi0 PROPERTIES INSTALL_RPATH $ORIGIN)

set(VRAMPOOL_TORCH_HEADERS "" CACHE PATH "What packaging/torch_headers.py has fetched, to build adapters for")
if(VRAMPOOL_TORCH_HEADERS)
  include(adapters.cmake)
endif()

# In a checkout the Python package compiles the adapters itself, for whichever PyTorch is installed.
# These targets tell clang-tidy and editors how, and are not part of a build.

set(VRAMPOOL_TORCH_PYTHON ${PROJECT_SOURCE_DIR}/.venv/bin/python
    CACHE FILEPATH "A Python with PyTorch's CUDA 13 build")
cmake_path(GET VRAMPOOL_TORCH_PYTHON PARENT_PATH torch_bin)
file(GLOB torch_folder ${torch_bin}/../lib/python3*/site-packages/torch)
if(NOT torch_folder)
  return()
endif()
list(GET torch_folder 0 torch_folder)

add_library(torch_headers INTERFACE)
target_include_directories(torch_headers SYSTEM INTERFACE ${torch_folder}/include)
add_library(torch_cuda_headers INTERFACE)
target_include_directories(torch_cuda_headers SYSTEM INTERFACE
  ${torch_folder}/include ${torch_folder}/../nvidia/cu13/include)

add_library(torch_host_adapter OBJECT EXCLUDE_FROM_ALL host_allocator.cpp)
target_link_libraries(torch_host_adapter PRIVATE torch_headers vrampool)
add_library(torch_cuda_adapter OBJECT EXCLUDE_FROM_ALL cuda_allocator.cpp)
target_link_libraries(torch_cuda_adapter PRIVATE torch_cuda_headers vrampool)

add_library(torch_cuda_libraries INTERFACE)
target_link_libraries(torch_cuda_libraries INTERFACE
  torch_cuda_headers ${torch_folder}/lib/libc10.so ${torch_folder}/lib/libc10_cuda.so)
