# For CUDAPluggableAllocator. It finds libvrampool beside itself, wherever the two are put.
add_library(vrampool-pluggable MODULE pluggable.cpp)
target_link_libraries(vrampool-pluggable PRIVATE vrampool)
set_target_properties(vrampool-pluggable PROPERTIES INSTALL_RPATH $ORIGIN)

# The Python package compiles the rest itself, for whichever PyTorch is installed. These targets
# tell clang-tidy and editors how, and are not part of a build.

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
