#include "daemon/transport/listener.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/scope_exit.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

// After this many, other connections have their turn.
constexpr int messages_in_a_row = 8;
// What the kernel charges a socket for an unread message, its own bookkeeping included.
constexpr size_t least_bytes_per_message = 512;

}  // namespace

Session::Session(Sessions& owner, Socket socket, const Peer& peer)
    : user(owner.accounts_.user(peer.uid)),
      pid(peer.pid),
      gid(peer.gid),
      owner_(owner),
      socket_(std::move(socket)),
      groups_(peer_groups(socket_.fd())) {
  groups_.push_back(peer.gid);
  watch_.emplace(owner.loop_, socket_.fd());
}

bool Session::is_in_group(gid_t group) const {
  return std::find(groups_.begin(), groups_.end(), group) != groups_.end();
}

void Session::read() {
  const auto self = shared_from_this();
  for (int count = 0; count < messages_in_a_row; ++count) {
    std::vector<UniqueFd> strays;
    auto received = socket_.try_receive(&strays);
    owner_.discard(std::move(strays));
    if (!received) {
      if (received.status() != Status::no_daemon) {
        send_if_possible(received.error());
        log_warning("Disconnecting pid {} of {}: {}", pid, user.name, received.error().message);
      }
      return owner_.close(*this);
    }
    if (!*received) break;
    owner_.on_message_(*this, **received);
    owner_.discard(std::move((*received)->fds));
    if (!is_open()) return;
  }
  watch_->when_readable([this] { read(); });
}

void Session::send(Message message) {
  const ScopeExit unless_queued{[&] { owner_.discard(std::move(message.fds)); }};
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

void Session::send_if_possible(Message message) {
  if (unsent_.empty()) send(std::move(message));
}

void Session::flush() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    const auto sent = socket_.try_send(unsent_.front());
    if (!sent) return give_up(sent.status() == Status::no_daemon ? "" : sent.error().message);
    if (!*sent) return watch_->when_writable([this] { flush(); });
    owner_.discard(std::move(unsent_.front().fds));
  }
}

// Not at once: the caller may be in the middle of a list that closing would change.
void Session::give_up(const std::string& why) {
  if (!why.empty()) log_warning("Disconnecting pid {} of {}: {}", pid, user.name, why);
  failed_ = true;
  drop_unsent();
  owner_.loop_.post([self = shared_from_this()] { self->owner_.close(*self); });
}

void Session::drop_unsent() {
  for (Message& message : std::exchange(unsent_, {})) owner_.discard(std::move(message.fds));
}

size_t Session::unread_parcels() {
  if (parcels_ == 0) return 0;
  int bytes = 0;
  ioctl(socket_.fd(), SIOCOUTQ, &bytes);
  parcels_ = std::min(parcels_, unsent_.size() + bytes / least_bytes_per_message);
  return parcels_;
}

void Asker::answer(Message reply) const {
  --session->unanswered;
  reply.request = request;
  session->send(std::move(reply));
}

Sessions::Sessions(EventLoop& loop, Accounts& accounts, UniqueFd listener, OnMessage on_message,
                   OnClose on_close)
    : loop_(loop),
      accounts_(accounts),
      listener_(std::move(listener)),
      listener_watch_(loop, listener_.get()),
      on_message_(std::move(on_message)),
      on_close_(std::move(on_close)),
      closer_(loop, "vrampoold-close") {}

Sessions::~Sessions() {
  on_close_ = [](Session&) {};
  while (!open_.empty()) close(**open_.begin());
}

void Sessions::accept() {
  if (std::exchange(accepting_, true)) return;
  listener_watch_.when_readable([this] {
    accepting_ = false;
    accept_one();
  });
}

void Sessions::accept_one() {
  Socket socket{UniqueFd{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}};
  if (socket.fd() < 0 && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
    // The connection is still there, so trying again at once would spin.
    return log_warning("{}", os_error(errno, "Cannot accept a connection").message);
  }
  accept();
  const auto peer = socket.peer();
  if (!peer) return;

  const auto own = open_by_user_.find(peer->uid);
  const size_t count = own != open_by_user_.end() ? own->second : 0;
  // Root can always look at a daemon that others have filled.
  if (count >= max_clients_per_user || (open_.size() >= max_clients && peer->uid != 0)) {
    (void)socket.try_send(error(
        Status::denied,
        "The daemon has {} connections, {} of them this user's, and takes {} and {}. End some.",
        open_.size(), count, max_clients, max_clients_per_user));
    return discard(std::move(socket));
  }
  ++open_by_user_[peer->uid];
  const auto session =
      *open_.insert(std::make_shared<Session>(*this, std::move(socket), *peer)).first;
  accounts_.await(peer->uid, [session] { session->read(); });
}

void Sessions::rename_users() {
  for (const auto& session : open_) session->user = accounts_.user(session->user.uid);
}

void Sessions::discard(std::vector<UniqueFd> fds) {
  if (fds.empty()) return;
  closer_.run([closing = std::make_shared<std::vector<UniqueFd>>(std::move(fds))] {
    closing->clear();
    return nullptr;
  });
}

// It closes the fds in the messages that were never read.
void Sessions::discard(Socket socket) {
  socket.shut_down();
  closer_.run([closing = std::make_shared<Socket>(std::move(socket))] {
    closing->close();
    return nullptr;
  });
}

void Sessions::close(Session& session) {
  if (!session.is_open()) return;
  const auto kept = session.shared_from_this();
  session.watch_.reset();
  session.drop_unsent();
  if (session.unread_parcels() == 0) {
    discard(std::move(session.socket_));
  } else {
    session.socket_.shut_down();
    lingering_.push_back(kept);
  }
  open_.erase(kept);
  if (--open_by_user_[session.user.uid] == 0) open_by_user_.erase(session.user.uid);
  on_close_(session);
}

bool Sessions::count_parcel(uid_t uid) {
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

void Sessions::begin_second() {
  spent_.clear();
  drop_lingering();
}

void Sessions::drop_lingering() {
  std::erase_if(lingering_, [this](const auto& session) {
    if (session->unread_parcels() != 0) return false;
    discard(std::move(session->socket_));
    return true;
  });
}

Result<> Sessions::spend(uid_t uid) {
  if (++spent_[uid] <= max_costly_requests_per_second) return {};
  return error(Status::denied,
               "This user has made more than {} requests to join, or for status, why, set or trim, "
               "in one second. Ask less often.",
               max_costly_requests_per_second);
}

}  // namespace vrampool
