add_library(vrampool SHARED)
add_library(vrampool::vrampool ALIAS vrampool)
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

foreach(folder heap link residency named api torch)
  add_subdirectory(${folder})
endforeach()
