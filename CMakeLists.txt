cmake_minimum_required(VERSION 3.25)
project(vrampool VERSION 0.2.0 LANGUAGES C CXX)

option(VRAMPOOL_TESTS "Build the tests and the benchmarks" ON)
option(VRAMPOOL_CHECKS "Check invariants after every event, and abort on a broken one" OFF)
option(VRAMPOOL_WERROR "Treat compiler warnings as errors" OFF)
option(VRAMPOOL_FUZZ "Link the targets of tests/fuzz with libFuzzer; needs clang" OFF)
option(VRAMPOOL_DEB "Make man pages, and a .deb with the target package" OFF)
set(VRAMPOOL_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
include(cmake/cuda_headers.cmake)

foreach(folder base device ipc metrics daemon libclient cli)
  add_subdirectory(${folder})
endforeach()

include(cmake/install.cmake)
include(cmake/python.cmake)
if(VRAMPOOL_DEB)
  add_subdirectory(packaging)
endif()

# The packages leave the simulation out.
if(VRAMPOOL_TESTS OR NOT (VRAMPOOL_DEB OR SKBUILD))
  add_subdirectory(tests/sim)
  add_custom_target(demo)
  add_dependencies(demo cli vrampoold vrampool-sim)
endif()

if(VRAMPOOL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
