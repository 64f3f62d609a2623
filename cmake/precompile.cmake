# Most of an unoptimised build goes into reading the same headers for each file. With these read
# once a target, `make demo` takes under half the time.

function(precompile target)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/ REGEX hpp$)
  target_precompile_headers(${target} PRIVATE ${ARGN})
endfunction()

precompile(policy daemon/policy/ledger.hpp <algorithm> <functional> <variant>)
precompile(daemon daemon/jobs/roster.hpp daemon/transport/dispatcher.hpp daemon/system/log.hpp)
precompile(cli ipc/socket.hpp metrics/snapshot.hpp <filesystem> <fstream> <functional> <thread>)
foreach(target link vrampool)
  precompile(${target} libclient/link/connection.hpp)
endforeach()
if(TARGET vrampool-counter)
  precompile(vrampool-counter libclient/link/connection.hpp)
endif()
