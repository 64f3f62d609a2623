#pragma once

#include "ipc/socket.hpp"
#include "libclient/link/fork.hpp"

namespace vrampool {

// A message from the daemon, with its fds where a forked child will close them.
struct Received {
  Message message;
  ClosedOnFork fds;
};

// It never blocks, and gives nothing when it would.
Result<std::optional<Received>> try_receive(const Socket& socket);

}  // namespace vrampool
