// A SOCK_SEQPACKET connection that carries Messages and their fds.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "ipc/message.hpp"

namespace vrampool {

constexpr const char* default_socket_path = "/run/vrampool/vrampool.sock";

// VRAMPOOL_SOCKET, or the default.
std::string socket_path_from_environment();

struct Peer {
  uid_t uid;
  gid_t gid;
  // For display only: it is 0 when the peer is in another PID namespace.
  pid_t pid;
};

// A closed or silent peer is Status::no_daemon.
class Socket {
 public:
  Socket() = default;
  explicit Socket(UniqueFd fd) : fd_(std::move(fd)) {}

  static Result<Socket> connect(const std::string& path);
  // Replaces a socket file that nobody listens on, and leaves anything else alone.
  static Result<UniqueFd> listen(const std::string& path);

  int fd() const { return fd_.get(); }
  void close() { fd_.reset(); }
  // Wakes whoever polls this socket, at both ends.
  void shut_down() const;
  Result<Peer> peer() const;

  // These never block. They give false or nothing when they would.
  Result<bool> try_send(const Message& message) const;
  // The fds that came with what is no message are closed, or else left in `strays`.
  Result<std::optional<Message>> try_receive(std::vector<UniqueFd>* strays = nullptr) const;

  Result<> send(const Message& message, Duration timeout) const;
  Result<Message> receive(Duration timeout) const;
  // Whether a message or a hang-up arrived in time.
  bool wait_readable(Duration timeout) const;

  // For a connection with one request at a time. `on_queued` gets each reason for a wait.
  using OnQueued = std::function<void(const std::string&)>;
  Result<Message> call(Message request, Duration timeout = 10s,
                       const OnQueued& on_queued = {}) const;
  Result<wire::WelcomeT> greet() const;

 private:
  UniqueFd fd_;
};

// Whether the peer closed the connection and gave no reason, as a daemon does that is ending.
bool was_cut_off(const Error& failure);

}  // namespace vrampool
