find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(tomlplusplus REQUIRED)

add_library(daemon STATIC daemon.cpp server.cpp standby.cpp)
foreach(folder policy system transport jobs history memory named queue report)
  add_subdirectory(${folder})
endforeach()
target_link_libraries(daemon
  PUBLIC policy device ipc metrics
  PRIVATE Boost::headers nlohmann_json::nlohmann_json SQLite::SQLite3)
# spdlog and toml++ are each compiled into one file, so the program needs neither's library.
target_include_directories(daemon SYSTEM PRIVATE
  $<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)
# GCC 12.4 sees a copy out of bounds in fmt's buffer that cannot happen.
set_source_files_properties(system/log.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds>;$<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>"
  COMPILE_DEFINITIONS "FMT_HEADER_ONLY;SPDLOG_FMT_EXTERNAL")
# GCC warns that TSan does not see Asio's fences. The mutex beside them is enough for it.
set_source_files_properties(transport/event_loop.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)

add_executable(vrampoold main.cpp)
target_link_libraries(vrampoold PRIVATE daemon CLI11::CLI11)
# Flags are parsed once, and CLI11 is slow to optimise.
target_compile_options(vrampoold PRIVATE -O0 -U_FORTIFY_SOURCE)
install(TARGETS vrampoold COMPONENT runtime)
