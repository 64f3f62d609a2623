add_library(heap STATIC heap/growing.cpp heap/heap.cpp heap/shrinking.cpp)
target_link_libraries(heap PUBLIC base)

add_library(vrampool SHARED
  c_api.cpp c_boundary.cpp chunk_source.cpp client.cpp connection.cpp device_heap.cpp fences.cpp fork.cpp
  interrupt.cpp joining.cpp kept_fds.cpp lending.cpp nccl.cpp process_client.cpp reclaimer.cpp
  recorder.cpp)
target_sources(vrampool PRIVATE
  named/attachment.cpp named/c_api.cpp named/dlpack.cpp named/filling.cpp named/options.cpp
  named/view.cpp)
add_library(vrampool::vrampool ALIAS vrampool)
target_link_libraries(vrampool PRIVATE heap device ipc)
target_include_directories(vrampool PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(vrampool PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# The library lives inside other people's programs: it shows them nothing but its API, brings its
# own C++ runtime, and is never unloaded from under its threads.
target_link_options(vrampool PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete
  LINKER:--gc-sections)
if(NOT VRAMPOOL_SANITIZE)
  target_link_options(vrampool PRIVATE -static-libstdc++ LINKER:-z,defs)
endif()

# For CUDAPluggableAllocator. It finds libvrampool beside itself, wherever the two are put.
add_library(vrampool-pluggable MODULE pluggable.cpp)
target_link_libraries(vrampool-pluggable PRIVATE vrampool)
set_target_properties(vrampool-pluggable PROPERTIES INSTALL_RPATH $ORIGIN)

add_subdirectory(torch)
