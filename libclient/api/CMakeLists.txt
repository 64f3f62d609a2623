target_sources(vrampool PRIVATE
  c_api.cpp c_boundary.cpp internal.cpp lending.cpp nccl.cpp process_client.cpp segments.cpp)

# For CUDAPluggableAllocator. It finds libvrampool beside itself, wherever the two are put.
add_library(vrampool-pluggable MODULE pluggable.cpp)
target_link_libraries(vrampool-pluggable PRIVATE vrampool)
set_target_properties(vrampool-pluggable PROPERTIES INSTALL_RPATH $ORIGIN)
