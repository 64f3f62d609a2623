find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
find_library(SYSTEMD_LIBRARY systemd REQUIRED)

add_library(arbiter STATIC arbiter/admission.cpp arbiter/arbiter.cpp arbiter/berths.cpp
            arbiter/events.cpp arbiter/headroom.cpp arbiter/ledger.cpp arbiter/reclaim.cpp
            arbiter/stall.cpp arbiter/starts.cpp arbiter/turns.cpp)
target_link_libraries(arbiter PUBLIC base)

add_library(daemon STATIC
  accounts.cpp chunk_store.cpp config.cpp daemon.cpp deleted_leases.cpp entry.cpp errands.cpp
  event_loop.cpp explain.cpp failing.cpp failure_log.cpp growing.cpp joining.cpp json.cpp log.cpp
  measuring.cpp operators.cpp outside.cpp pool_device.cpp privacy.cpp proposals.cpp recalls.cpp report.cpp
  roster.cpp server.cpp service.cpp sessions.cpp standby.cpp state_folder.cpp tally.cpp terms.cpp upkeep.cpp
  worker.cpp named/fd_store.cpp named/growing.cpp named/layout.cpp named/lifetime.cpp
  named/names.cpp named/opening.cpp named/state_file.cpp)
target_link_libraries(daemon
  PUBLIC arbiter device ipc metrics
  PRIVATE Boost::headers nlohmann_json::nlohmann_json ${SYSTEMD_LIBRARY})
# spdlog and toml++ are each compiled into one file, so the program needs neither's library.
target_include_directories(daemon SYSTEM PRIVATE
  $<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES>)
set_source_files_properties(log.cpp PROPERTIES
  COMPILE_DEFINITIONS "FMT_HEADER_ONLY;SPDLOG_FMT_EXTERNAL")
# GCC warns that TSan does not see Asio's fences. The mutex beside them is enough for it.
set_source_files_properties(event_loop.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)

add_executable(vrampoold main.cpp)
target_link_libraries(vrampoold PRIVATE daemon CLI11::CLI11)
# Flags are parsed once, and CLI11 is slow to optimise.
target_compile_options(vrampoold PRIVATE -O0)
install(TARGETS vrampoold COMPONENT runtime)
