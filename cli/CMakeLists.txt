find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED GLOBAL)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ncursesw REQUIRED IMPORTED_TARGET ncursesw)

# The parts that tests and benchmarks use too.
add_library(npy STATIC npy.cpp npy_data.cpp)
target_link_libraries(npy PUBLIC base)
add_library(trace STATIC trace.cpp)
target_link_libraries(trace PUBLIC base)
add_library(verifier STATIC verifier.cpp)
target_link_libraries(verifier PUBLIC device)
add_library(cli_pool STATIC documents.cpp pool.cpp)
target_link_libraries(cli_pool PUBLIC ipc PRIVATE nlohmann_json::nlohmann_json)

add_executable(cli
  caveats.cpp
  child.cpp
  doctor.cpp
  keeper.cpp
  main.cpp
  output_file.cpp
  private_daemon.cpp
  progress.cpp
  replay.cpp
  run.cpp
  segment.cpp
  set.cpp
  status.cpp
  terminal.cpp
  top.cpp
  trim.cpp
  why.cpp)
set_target_properties(cli PROPERTIES OUTPUT_NAME vrampool)
target_link_libraries(cli
  PRIVATE cli_pool npy trace verifier vrampool CLI11::CLI11 PkgConfig::ncursesw)
# These two run once a command, and take three times as long to compile with -O2.
set_source_files_properties(documents.cpp main.cpp PROPERTIES COMPILE_OPTIONS -O0)
