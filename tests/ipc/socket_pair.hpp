#pragma once

#include <sys/socket.h>

#include <array>

#include "ipc/socket.hpp"

namespace vrampool {

inline std::pair<Socket, Socket> socket_pair() {
  std::array<int, 2> fds{-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds.data());
  return {Socket{UniqueFd{fds[0]}}, Socket{UniqueFd{fds[1]}}};
}

}  // namespace vrampool
