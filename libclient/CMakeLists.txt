add_library(heap STATIC heap/growing.cpp heap/heap.cpp heap/shrinking.cpp)
target_link_libraries(heap PUBLIC base)

add_library(vrampool SHARED
  api/c_api.cpp api/c_boundary.cpp residency/chunk_source.cpp residency/client.cpp link/connection.cpp residency/device_heap.cpp residency/fences.cpp link/fork.cpp
  link/interrupt.cpp link/joining.cpp link/kept_fds.cpp api/lending.cpp api/nccl.cpp api/process_client.cpp residency/reclaimer.cpp
  residency/recorder.cpp)
target_sources(vrampool PRIVATE
  named/attachment.cpp api/segments.cpp named/dlpack.cpp named/filling.cpp named/options.cpp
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
add_library(vrampool-pluggable MODULE api/pluggable.cpp)
target_link_libraries(vrampool-pluggable PRIVATE vrampool)
set_target_properties(vrampool-pluggable PROPERTIES INSTALL_RPATH $ORIGIN)

add_subdirectory(torch)
