#include "ipc/socket.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/text.hpp"

namespace vrampool {
namespace {

// The most that the kernel passes. It would close those that found no room, inside recvmsg.
constexpr size_t max_passed_fds = 253;

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(sizeof(int) * max_passed_fds)> bytes{};
};

Result<sockaddr_un> address_of(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    return error(Status::invalid_argument, "The socket path {} has {} bytes. Use 1 to {}.",
                 quote(path), path.size(), sizeof address.sun_path - 1);
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Result<UniqueFd> new_socket(int flags) {
  UniqueFd fd{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0)};
  if (!fd) return os_error(errno, "Cannot open a socket");
  return fd;
}

bool wait_for(int fd, short events, TimePoint deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    pollfd watched{.fd = fd, .events = events};
    const int ready = poll(&watched, 1, static_cast<int>(std::max<int64_t>(left.count(), 0)));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

Error closed() {
  return error(Status::no_daemon,
               "The daemon closed the connection. See why with `journalctl -u vrampoold`.");
}

Error silent(Duration timeout) {
  return error(Status::no_daemon,
               "The daemon did not answer in {}. Check it with `systemctl status vrampoold`.",
               timeout);
}

}  // namespace

bool was_cut_off(const Error& failure) { return failure.message == closed().message; }

std::string socket_path_from_environment() {
  const char* path = std::getenv("VRAMPOOL_SOCKET");
  return path != nullptr && *path != '\0' ? path : default_socket_path;
}

Result<Socket> Socket::connect(const std::string& path) {
  TRY_VALUE(address, address_of(path));
  TRY_VALUE(fd, new_socket(0));
  // Bounds the wait for room in a stopped daemon's backlog.
  const timeval patience{.tv_sec = 5};
  setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  if (TEMP_FAILURE_RETRY(
          ::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address)) != 0) {
    Error failure = os_error(errno, text("Cannot reach a vrampool daemon at {}", quote(path)));
    if (failure.status == Status::denied) {
      failure.message += ". Ask an administrator for access to the socket.";
      return failure;
    }
    return error(Status::no_daemon,
                 "{}. Start it with `systemctl start vrampoold`, or set VRAMPOOL_SOCKET to its "
                 "socket.",
                 failure.message);
  }
  return Socket{std::move(fd)};
}

Result<UniqueFd> Socket::listen(const std::string& path) {
  TRY_VALUE(address, address_of(path));
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  if (struct stat file{}; lstat(path.c_str(), &file) == 0) {
    TRY_VALUE(probe, new_socket(SOCK_NONBLOCK));
    if (!S_ISSOCK(file.st_mode) || ::connect(probe.get(), name, sizeof address) == 0 ||
        errno != ECONNREFUSED) {
      return error(Status::invalid_argument, "{} is {}. Give another path with --socket.",
                   quote(path), S_ISSOCK(file.st_mode) ? "in use by a running daemon" : "a file");
    }
    unlink(path.c_str());
  }
  TRY_VALUE(fd, new_socket(SOCK_NONBLOCK));
  // Who may connect is decided by the rights of the folder.
  if (bind(fd.get(), name, sizeof address) != 0 || chmod(path.c_str(), 0666) != 0 ||
      ::listen(fd.get(), SOMAXCONN) != 0) {
    return os_error(errno,
                    text("Cannot listen on {} (choose the path with --socket)", quote(path)));
  }
  return std::move(fd);
}

void Socket::shut_down() const { shutdown(fd(), SHUT_RDWR); }

Result<Peer> Socket::peer() const {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return os_error(errno, "Cannot identify the peer");
  }
  return Peer{credentials.uid, credentials.gid, credentials.pid};
}

Result<bool> Socket::try_send(const Message& message) const {
  std::vector<uint8_t> bytes = encode(message);
  if (bytes.size() > max_message_bytes || message.fds.size() > max_message_fds) {
    return error(Status::protocol,
                 "A message of {} bytes and {} fds is past the limit of {} and {}.", bytes.size(),
                 message.fds.size(), max_message_bytes, max_message_fds);
  }
  iovec data{bytes.data(), bytes.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  Control control;
  if (!message.fds.empty()) {
    const size_t size = sizeof(int) * message.fds.size();
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(size);
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(size);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    auto* slot = reinterpret_cast<int*>(CMSG_DATA(rights));
    for (const UniqueFd& fd : message.fds) *slot++ = fd.get();
  }
  if (sendmsg(fd(), &header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return true;
  if (errno == EAGAIN || errno == EINTR) return false;
  if (errno == EPIPE || errno == ECONNRESET) return closed();
  return os_error(errno, "Cannot send a message");
}

Result<std::optional<Message>> Socket::try_receive(std::vector<UniqueFd>* strays) const {
  const auto bytes = std::make_unique_for_overwrite<uint8_t[]>(max_message_bytes);
  iovec data{bytes.get(), max_message_bytes};
  Control control;
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  ssize_t size = recvmsg(fd(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // A peer that closed with ours unread is reported before its last messages.
  if (size < 0 && errno == ECONNRESET)
    size = recvmsg(fd(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) {
    if (errno == EAGAIN || errno == EINTR) return std::optional<Message>{};
    return os_error(errno, "Cannot receive a message");
  }

  // Owned first, so that they are closed whatever the message turns out to be.
  std::vector<UniqueFd> owned;
  std::vector<UniqueFd>& fds = strays != nullptr ? *strays : owned;
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    const std::span received{reinterpret_cast<const int*>(CMSG_DATA(part)),
                             (part->cmsg_len - CMSG_LEN(0)) / sizeof(int)};
    for (const int fd : received) fds.emplace_back(fd);
  }
  if (size == 0) return closed();
  if ((header.msg_flags & MSG_TRUNC) != 0) {
    return error(Status::protocol, "Received a message past the limit of {} bytes.",
                 max_message_bytes);
  }
  TRY_VALUE(message, decode({bytes.get(), static_cast<size_t>(size)}));
  const auto taken = fds.begin() + static_cast<ptrdiff_t>(std::min(fds.size(), max_message_fds));
  message.fds.assign(std::move_iterator{fds.begin()}, std::move_iterator{taken});
  fds.erase(fds.begin(), taken);
  message.fds_lost = !fds.empty() || (header.msg_flags & MSG_CTRUNC) != 0;
  return std::optional{std::move(message)};
}

Result<> Socket::send(const Message& message, Duration timeout) const {
  const TimePoint deadline = Clock::now() + timeout;
  for (;;) {
    TRY_VALUE(sent, try_send(message));
    if (sent) return {};
    if (!wait_for(fd(), POLLOUT, deadline)) return silent(timeout);
  }
}

bool Socket::wait_readable(Duration timeout) const {
  return wait_for(fd(), POLLIN, Clock::now() + timeout);
}

Result<Message> Socket::receive(Duration timeout) const {
  const TimePoint deadline = Clock::now() + timeout;
  while (wait_for(fd(), POLLIN, deadline)) {
    TRY_VALUE(message, try_receive());
    if (message) return std::move(*message);
  }
  return silent(timeout);
}

Result<Message> Socket::call(Message request, Duration timeout, const OnQueued& on_queued) const {
  request.request = RequestId{1};
  // A daemon that refuses a connection says why and closes it, perhaps before this is sent.
  const auto sent = send(request, timeout);
  for (;;) {
    auto reply = receive(sent ? timeout : 0s);
    if (!reply && !sent) return sent.error();
    if (!reply || reply->as<wire::QueuedT>() == nullptr) return reply;
    if (on_queued) on_queued(reply->as<wire::QueuedT>()->reason);
  }
}

Result<wire::WelcomeT> Socket::greet() const {
  TRY_VALUE(reply, call(wire::HelloT{.oldest_version = 1, .newest_version = wire_version}));
  TRY(reply.expect<wire::WelcomeT>());
  return std::move(*reply.body.AsWelcome());
}

}  // namespace vrampool
