#pragma once

#include <functional>

#include "daemon/system/config.hpp"

namespace vrampool {

// Serves until SIGTERM or SIGINT. `read_config` is called at the start, and again at each SIGHUP.
Result<> run_daemon(const std::function<Result<Config>()>& read_config);

}  // namespace vrampool
