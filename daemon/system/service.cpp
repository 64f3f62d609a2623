#include "daemon/system/service.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <sstream>

#include "base/quantity.hpp"

namespace vrampool {
namespace {

constexpr int first_passed_fd = 3;

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

// 0 for what is no socket.
int option_of(int fd, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 ? value : 0;
}

}  // namespace

void notify_systemd(const std::string& state) { (void)notify_systemd(state, -1); }

Result<> notify_systemd(const std::string& state, int fd) {
  constexpr std::string_view action = "Cannot reach systemd at NOTIFY_SOCKET";
  std::string path = variable("NOTIFY_SOCKET");
  if (path.empty()) return {};
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() > sizeof address.sun_path) return os_error(ENAMETOOLONG, action);
  if (path.front() == '@') path.front() = '\0';
  path.copy(address.sun_path, path.size());

  iovec data{const_cast<char*>(state.data()), state.size()};
  msghdr message{
      .msg_name = &address,
      .msg_namelen = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size()),
      .msg_iov = &data,
      .msg_iovlen = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
  if (fd >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* const rights = CMSG_FIRSTHDR(&message);
    *rights = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  }
  const UniqueFd sender{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  if (!sender || TEMP_FAILURE_RETRY(sendmsg(sender.get(), &message, MSG_NOSIGNAL)) < 0) {
    return os_error(errno, action);
  }
  return {};
}

std::vector<PassedFd> passed_fds() {
  // A child inherits the variables, and not the fds.
  if (variable("LISTEN_PID") != std::to_string(getpid())) return {};
  const auto count = parse_integer(variable("LISTEN_FDS"), 0, 1 << 20);
  std::vector<PassedFd> passed(count ? *count : 0);
  std::istringstream names{variable("LISTEN_FDNAMES")};
  int fd = first_passed_fd;
  for (PassedFd& each : passed) {
    each.fd = fd++;
    fcntl(each.fd, F_SETFD, FD_CLOEXEC);
    std::getline(names, each.name, ':');
  }
  return passed;
}

Result<UniqueFd> activated_socket() {
  for (const auto& [fd, name] : passed_fds()) {
    if (option_of(fd, SO_ACCEPTCONN) == 0) continue;
    if (option_of(fd, SO_DOMAIN) != AF_UNIX || option_of(fd, SO_TYPE) != SOCK_SEQPACKET) {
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
