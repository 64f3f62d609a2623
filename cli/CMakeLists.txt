find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED GLOBAL)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ncursesw REQUIRED IMPORTED_TARGET ncursesw)
if(VRAMPOOL_PORTABLE)
  # They have an rpath into the toolchain.
  set_target_properties(PkgConfig::ncursesw PROPERTIES INTERFACE_LINK_OPTIONS "")
endif()
# conda-forge calls libtinfow what Debian calls libtinfo, and has both.
if(VRAMPOOL_DEB AND VRAMPOOL_PORTABLE)
  set_target_properties(PkgConfig::ncursesw PROPERTIES INTERFACE_LINK_LIBRARIES
    "${VRAMPOOL_PORTABLE}/lib/libncursesw.so.6;${VRAMPOOL_PORTABLE}/lib/libtinfo.so.6")
endif()

# The parts that tests and benchmarks use too.
add_library(documents STATIC formats/documents.cpp)
target_link_libraries(documents PUBLIC base PRIVATE nlohmann_json::nlohmann_json)
add_library(npy STATIC formats/npy.cpp formats/npy_data.cpp)
target_link_libraries(npy PUBLIC base)
add_library(weights STATIC formats/safetensors.cpp formats/state_index.cpp)
target_link_libraries(weights PUBLIC base PRIVATE nlohmann_json::nlohmann_json)
add_library(trace STATIC formats/trace.cpp)
target_link_libraries(trace PUBLIC base)
add_library(cli_pool STATIC commands/pool.cpp)
target_link_libraries(cli_pool PUBLIC documents ipc)
add_library(verifier STATIC commands/verifier.cpp)
target_link_libraries(verifier PUBLIC device)

add_executable(cli
  main.cpp

  commands/caveats.cpp
  commands/doctor.cpp
  commands/history.cpp
  commands/pause.cpp
  commands/replay.cpp
  commands/run.cpp
  commands/segment.cpp
  commands/set.cpp
  commands/status.cpp
  commands/tables.cpp
  commands/top.cpp
  commands/transfer.cpp
  commands/trim.cpp
  commands/why.cpp

  launch/companion.cpp
  launch/environment.cpp
  launch/keeper.cpp
  launch/private_daemon.cpp
  launch/process.cpp
  launch/seating.cpp
  launch/visible_gpus.cpp

  formats/checkpoint.cpp
  formats/input_file.cpp
  formats/output_file.cpp

  terminal/progress.cpp
  terminal/spelling.cpp
  terminal/terminal.cpp)
set_target_properties(cli PROPERTIES OUTPUT_NAME vrampool)
target_link_libraries(cli
  PRIVATE cli_pool link npy phrases trace verifier vrampool weights CLI11::CLI11
          PkgConfig::ncursesw)
# `make demo` joins each target's files. This file's names clash with others'.
set_source_files_properties(commands/tables.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(TARGET vrampool-preload)
  add_dependencies(cli vrampool-preload)
endif()
configure_file(completion.bash ${PROJECT_BINARY_DIR}/share/bash-completion/completions/vrampool
               COPYONLY)
# It runs once a command, and takes three times as long to compile with -O2.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")
