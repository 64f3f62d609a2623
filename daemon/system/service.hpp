// What the daemon tells systemd, and takes from it, by the protocols of sd_notify(3) and
// sd_listen_fds(3). They are stable, and spare the wheel libsystemd and all that it links. Without
// systemd these do nothing.
#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool {

// "READY=1", "WATCHDOG=1" and so on.
void notify_systemd(const std::string& state);
// With `fd`, unless that is -1.
Result<> notify_systemd(const std::string& state, int fd);

struct PassedFd {
  int fd = -1;
  std::string name;
};
// The sockets and the stored fds that systemd passed at the start. They are nobody's yet.
std::vector<PassedFd> passed_fds();

// The listening socket among them, or an empty fd.
Result<UniqueFd> activated_socket();

}  // namespace vrampool
