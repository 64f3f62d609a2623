add_library(vrampool SHARED)
add_library(vrampool::vrampool ALIAS vrampool)
target_include_directories(vrampool PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(vrampool PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

# For one that lives inside other people's programs: it shows them nothing but its API, brings its
# own C++ runtime, and is never unloaded from under its threads.
function(guest_library target)
  set(exports ${PROJECT_SOURCE_DIR}/libclient/exports.map)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${exports} LINKER:-z,nodelete LINKER:--gc-sections)
  if(NOT VRAMPOOL_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:-z,defs)
  endif()
endfunction()
guest_library(vrampool)

foreach(folder heap link residency named api torch)
  add_subdirectory(${folder})
endforeach()

# The preload's stubs are in assembly.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_subdirectory(preload)
  add_subdirectory(counter)
  set(VRAMPOOL_PRELOAD_TARGETS vrampool-preload vrampool-counter PARENT_SCOPE)
endif()
