#include "daemon/transport/socket_session.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/scope_exit.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

// After this many, other connections have their turn.
constexpr int messages_in_a_row = 8;
// What the kernel charges a socket for an unread message, its own bookkeeping included.
constexpr size_t least_bytes_per_message = 512;

// The supplementary groups that the peer had when it connected. This is no look-up.
std::vector<gid_t> peer_groups(int socket) {
  socklen_t size = 0;
  // With too little room, this says how much it needs.
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) groups.clear();
  return groups;
}

}  // namespace

SocketSession::SocketSession(EventLoop& loop, Owner& owner, Socket socket, const Peer& peer,
                             User peer_user)
    : loop_(loop), owner_(owner), socket_(std::move(socket)) {
  user = std::move(peer_user);
  pid = peer.pid;
  gid = peer.gid;
  groups = peer_groups(socket_.fd());
  watch_.emplace(loop, socket_.fd());
}

void SocketSession::read() {
  const auto self = shared_from_this();
  for (int count = 0; count < messages_in_a_row; ++count) {
    std::vector<UniqueFd> strays;
    auto received = socket_.try_receive(&strays);
    discard(std::move(strays));
    if (!received) {
      if (received.status() != Status::no_daemon) {
        send_if_possible(received.error());
        log_warning("Disconnecting pid {} of {}: {}", pid, user.name, received.error().message);
      }
      return close();
    }
    if (!*received) break;
    owner_.on_message(*this, **received);
    discard(std::move((*received)->fds));
    if (!is_open()) return;
  }
  watch_->when_readable([this] { read(); });
}

void SocketSession::send(Message message) {
  const ScopeExit unless_queued{[&] { discard(std::move(message.fds)); }};
  if (!is_open() || failed_) return;
  if (unsent_.size() >= max_unsent_messages) return give_up("it does not read its socket.");
  if (!message.fds.empty()) {
    if (unread_parcels() >= max_unread_parcels) return give_up("it does not read its socket.");
    if (!owner_.count_parcel(user.uid)) return give_up("its user's programs leave answers unread.");
    ++parcels_;
  }
  unsent_.push_back(std::exchange(message, {}));
  if (unsent_.size() == 1) flush();
}

void SocketSession::send_if_possible(Message message) {
  if (unsent_.empty()) send(std::move(message));
}

void SocketSession::flush() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    const auto sent = socket_.try_send(unsent_.front());
    if (!sent) return give_up(sent.status() == Status::no_daemon ? "" : sent.error().message);
    if (!*sent) return watch_->when_writable([this] { flush(); });
    discard(std::move(unsent_.front().fds));
  }
}

// Not at once: the caller may be in the middle of a list that closing would change.
void SocketSession::give_up(const std::string& why) {
  if (!why.empty()) log_warning("Disconnecting pid {} of {}: {}", pid, user.name, why);
  failed_ = true;
  drop_unsent();
  loop_.post([self = shared_from_this()] { self->close(); });
}

void SocketSession::close() {
  if (!is_open()) return;
  watch_.reset();
  drop_unsent();
  socket_.shut_down();
  owner_.on_close(*this);
}

void SocketSession::drop_unsent() {
  for (Message& message : std::exchange(unsent_, {})) discard(std::move(message.fds));
}

size_t SocketSession::unread_parcels() {
  if (parcels_ == 0) return 0;
  int bytes = 0;
  ioctl(socket_.fd(), SIOCOUTQ, &bytes);
  parcels_ = std::min(parcels_, unsent_.size() + bytes / least_bytes_per_message);
  return parcels_;
}

}  // namespace vrampool
