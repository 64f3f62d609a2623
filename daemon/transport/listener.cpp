#include "daemon/transport/listener.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "daemon/system/log.hpp"
#include "daemon/transport/reply.hpp"

namespace vrampool {

Result<> Listener::Quota::add(uid_t uid) {
  const auto entry = by_user.find(uid);
  const size_t own = entry != by_user.end() ? entry->second : 0;
  // Root can always look at a daemon that others have filled.
  if (own >= most_per_user || (total >= most && uid != 0)) {
    return error(Status::denied,
                 "The daemon has {} {}, {} of them this user's, and takes {} and {}. End some.",
                 total, what, own, most, most_per_user);
  }
  ++by_user[uid];
  ++total;
  return {};
}

void Listener::Quota::remove(uid_t uid) {
  if (--by_user[uid] == 0) by_user.erase(uid);
  --total;
}

Listener::Listener(EventLoop& loop, Accounts& accounts, UniqueFd socket, OnMessage on_message,
                   OnClose on_close)
    : loop_(loop),
      accounts_(accounts),
      socket_(std::move(socket)),
      watch_(loop, socket_.get()),
      on_message_(std::move(on_message)),
      on_close_(std::move(on_close)),
      closer_(loop, "vrampoold-close") {}

Listener::~Listener() {
  on_close_ = [](Session&) {};
  while (!open_.empty()) (*open_.begin())->close();
}

void Listener::accept() {
  if (std::exchange(accepting_, true)) return;
  watch_.when_readable([this] {
    accepting_ = false;
    accept_one();
  });
}

void Listener::accept_one() {
  Socket socket{UniqueFd{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}};
  if (socket.fd() < 0 && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
    // The connection is still there, so trying again at once would spin.
    return log_warning("{}", os_error(errno, "Cannot accept a connection").message);
  }
  accept();
  const auto peer = socket.peer();
  if (!peer) return;

  if (const auto counted = ordinary_.add(peer->uid); !counted) {
    (void)socket.try_send(counted.error());
    return discard(std::move(socket));
  }
  const auto session = std::make_shared<SocketSession>(
      loop_, static_cast<Owner&>(*this), std::move(socket), *peer, accounts_.user(peer->uid));
  open_.insert(session);
  accounts_.await(peer->uid, [session] { session->read(); });
}

void Listener::rename_users() {
  for (const auto& session : open_) session->user = accounts_.user(session->user.uid);
}

void Listener::discard(std::vector<UniqueFd> fds) {
  if (fds.empty()) return;
  closer_.run([closing = std::make_shared<std::vector<UniqueFd>>(std::move(fds))] {
    closing->clear();
    return nullptr;
  });
}

// It closes the fds in the messages that were never read.
void Listener::discard(Socket socket) {
  socket.shut_down();
  closer_.run([closing = std::make_shared<Socket>(std::move(socket))] {
    closing->close();
    return nullptr;
  });
}

void Listener::on_message(SocketSession& session, const Message& message) {
  const auto* hello = message.as<wire::HelloT>();
  if (hello != nullptr && hello->queues && !session.queues) {
    if (const auto counted = queued_.add(session.user.uid); !counted) {
      return Reply{session, message.request}.send(counted.error());
    }
    ordinary_.remove(session.user.uid);
    session.queues = true;
  }
  on_message_(session, message);
}

void Listener::on_close(SocketSession& session) {
  const auto kept = std::static_pointer_cast<SocketSession>(session.shared_from_this());
  if (session.unread_parcels() == 0) {
    discard(session.take_socket());
  } else {
    lingering_.push_back(kept);
  }
  open_.erase(kept);
  (session.queues ? queued_ : ordinary_).remove(session.user.uid);
  on_close_(session);
}

bool Listener::count_parcel(uid_t uid) {
  size_t& count = parcels_by_user_[uid];
  if (count >= max_unread_parcels_per_user) {
    count = 0;
    const auto add = [&](const auto& session) {
      if (session->user.uid == uid) count += session->unread_parcels();
    };
    std::ranges::for_each(open_, add);
    std::ranges::for_each(lingering_, add);
    drop_lingering();
  }
  if (count >= max_unread_parcels_per_user) return false;
  ++count;
  return true;
}

void Listener::drop_lingering() {
  std::erase_if(lingering_, [this](const auto& session) {
    if (session->unread_parcels() != 0) return false;
    discard(session->take_socket());
    return true;
  });
}

}  // namespace vrampool
