// The daemon's end of its connections. Nothing here ever waits for a peer.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "daemon/system/accounts.hpp"
#include "ipc/socket.hpp"

namespace vrampool {

class Sessions;

// One connection. Whoever owes it an answer shares it, so it can outlive its socket.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Sessions& owner, Socket socket, const Peer& peer);

  // A peer that cannot take the message is disconnected, later in the loop.
  void send(Message message);
  // For a message that will be repeated: it is dropped if earlier ones are still waiting.
  void send_if_possible(Message message);
  bool is_open() const { return watch_.has_value(); }
  bool is_in_group(gid_t group) const;

  User user;
  const pid_t pid;
  const gid_t gid;
  bool greeted = false;
  size_t unanswered = 0;
  // Set by a Join.
  std::optional<ClientId> client;

 private:
  friend class Sessions;
  void read();
  void flush();
  void give_up(const std::string& why);
  void drop_unsent();
  // Never less than are unread, and 0 once the peer has read everything.
  size_t unread_parcels();

  Sessions& owner_;
  Socket socket_;
  std::vector<gid_t> groups_;
  std::optional<EventLoop::Watch> watch_;
  std::deque<Message> unsent_;
  size_t parcels_ = 0;
  bool failed_ = false;
};

// A request that is owed exactly one answer.
struct Asker {
  std::shared_ptr<Session> session;
  RequestId request{};

  void answer(Message reply) const;
};

class Sessions {
 public:
  using OnMessage = std::function<void(Session&, const Message&)>;
  using OnClose = std::function<void(Session&)>;

  Sessions(EventLoop& loop, Accounts& accounts, UniqueFd listener, OnMessage on_message,
           OnClose on_close);
  ~Sessions();

  // Starts to accept connections, or goes on after there was no fd for one.
  void accept();
  void close(Session& session);
  // Counts a costly request against the user's share of this second.
  Result<> spend(uid_t uid);
  void begin_second();
  // Gives each session the name that its user has now.
  void rename_users();
  // Closes them off the event loop. A close can wait for the driver or, if the fd is one that a
  // client sent, for a file server or a lingering socket.
  void discard(std::vector<UniqueFd> fds);

 private:
  friend class Session;
  void accept_one();
  void discard(Socket socket);
  // False if the user may be sent no more.
  bool count_parcel(uid_t uid);
  void drop_lingering();

  EventLoop& loop_;
  Accounts& accounts_;
  UniqueFd listener_;
  EventLoop::Watch listener_watch_;
  bool accepting_ = false;
  OnMessage on_message_;
  OnClose on_close_;
  std::set<std::shared_ptr<Session>> open_;
  std::map<uid_t, size_t> open_by_user_;
  // Closed, with parcels unread. Their sockets are kept, to see when that ends.
  std::vector<std::shared_ptr<Session>> lingering_;
  // Never less than are unread.
  std::map<uid_t, size_t> parcels_by_user_;
  std::map<uid_t, size_t> spent_;
  Errands closer_;
};

}  // namespace vrampool
