// What a daemon does that systemd started, and that its config will not let serve.
//
// If it ended each time, systemd would either start it for ever or, told not to, drop the named
// segments in its file descriptor store, and start it again for each client that connects.
#pragma once

#include <filesystem>

#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool {

class Standby {
 public:
  // Before the daemon takes systemd's socket for its own.
  explicit Standby(const std::filesystem::path& state_dir);

  // The first start that fails returns at once, so that `systemctl restart` fails too. The next,
  // which systemd makes, turns clients away until SIGHUP or SIGTERM. Without systemd, all return.
  void after(const Error& failure);

 private:
  std::filesystem::path mark_;
  UniqueFd listener_;
  bool follows_a_failure_ = false;
};

}  // namespace vrampool
