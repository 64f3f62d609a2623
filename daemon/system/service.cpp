#include "daemon/system/service.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

namespace vrampool {

void notify_systemd(const std::string& state) { sd_notify(0, state.c_str()); }

Result<UniqueFd> activated_socket() {
  const int count = sd_listen_fds(0);
  for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; ++fd) {
    if (sd_is_socket(fd, AF_UNSPEC, 0, /*listening=*/1) <= 0) continue;
    if (sd_is_socket(fd, AF_UNIX, SOCK_SEQPACKET, /*listening=*/1) <= 0) {
      return error(Status::invalid_argument,
                   "systemd passed a socket of the wrong kind. Use ListenSequentialPacket= in the "
                   "socket unit.");
    }
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    return UniqueFd{fd};
  }
  return UniqueFd{};
}

}  // namespace vrampool
