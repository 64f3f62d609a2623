// What the daemon tells systemd, and takes from it. Without systemd these do nothing.
#pragma once

#include <string>

#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool {

// "READY=1", "WATCHDOG=1" and so on.
void notify_systemd(const std::string& state);

// The listening socket that systemd passed, or an empty fd.
Result<UniqueFd> activated_socket();

}  // namespace vrampool
