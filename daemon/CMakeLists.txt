find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
find_library(SYSTEMD_LIBRARY systemd REQUIRED)

add_subdirectory(policy)

add_library(daemon STATIC
  system/accounts.cpp memory/chunk_store.cpp system/config.cpp daemon.cpp system/deleted_leases.cpp jobs/entry.cpp system/errands.cpp
  transport/event_loop.cpp report/explain.cpp report/failures.cpp report/failure_log.cpp memory/private_segments.cpp jobs/joining.cpp report/json.cpp system/log.cpp
  memory/devices.cpp jobs/operators.cpp memory/outside.cpp memory/pool_device.cpp report/privacy.cpp jobs/proposals.cpp memory/loans.cpp report/reporter.cpp
  jobs/roster.cpp server.cpp system/service.cpp transport/listener.cpp standby.cpp system/state_folder.cpp jobs/tally.cpp jobs/terms.cpp upkeep.cpp
  system/worker.cpp named/fd_store.cpp named/filling.cpp named/layout.cpp named/lifetimes.cpp
  named/catalog.cpp named/opening.cpp named/state_file.cpp)
target_link_libraries(daemon
  PUBLIC policy device ipc metrics
  PRIVATE Boost::headers nlohmann_json::nlohmann_json ${SYSTEMD_LIBRARY})
# spdlog and toml++ are each compiled into one file, so the program needs neither's library.
target_include_directories(daemon SYSTEM PRIVATE
  $<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(system/log.cpp PROPERTIES
  COMPILE_DEFINITIONS "FMT_HEADER_ONLY;SPDLOG_FMT_EXTERNAL")
# GCC warns that TSan does not see Asio's fences. The mutex beside them is enough for it.
set_source_files_properties(transport/event_loop.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)

add_executable(vrampoold main.cpp)
target_link_libraries(vrampoold PRIVATE daemon CLI11::CLI11)
# Flags are parsed once, and CLI11 is slow to optimise.
target_compile_options(vrampoold PRIVATE -O0)
install(TARGETS vrampoold COMPONENT runtime)
