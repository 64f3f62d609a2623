// Accepts connections, and keeps each user's within bounds.
#pragma once

#include <map>
#include <set>

#include "daemon/system/limits.hpp"
#include "daemon/transport/socket_session.hpp"

namespace vrampool {

class Listener final : private SocketSession::Owner {
 public:
  using OnMessage = std::function<void(Session&, const Message&)>;
  using OnClose = std::function<void(Session&)>;

  Listener(EventLoop& loop, Accounts& accounts, UniqueFd socket, OnMessage on_message,
           OnClose on_close);
  ~Listener();

  // Starts to accept connections, or goes on after there was no fd for one.
  void accept();
  // Lets go of the closed connections whose peers have read all their parcels by now.
  void drop_lingering();
  // Gives each session the name that its user has now.
  void rename_users();

 private:
  // The connections of one kind.
  struct Quota {
    const char* what;
    size_t most;
    size_t most_per_user;
    size_t total = 0;
    std::map<uid_t, size_t> by_user;

    Result<> add(uid_t uid);
    void remove(uid_t uid);
  };

  void on_message(SocketSession& session, const Message& message) override;
  void on_close(SocketSession& session) override;
  // Closes them off the event loop. A close can wait for the driver or, if the fd is one that a
  // client sent, for a file server or a lingering socket.
  void discard(std::vector<UniqueFd> fds) override;
  bool count_parcel(uid_t uid) override;
  void accept_one();
  void discard(Socket socket);

  EventLoop& loop_;
  Accounts& accounts_;
  UniqueFd socket_;
  EventLoop::Watch watch_;
  bool accepting_ = false;
  OnMessage on_message_;
  OnClose on_close_;
  std::set<std::shared_ptr<SocketSession>> open_;
  Quota ordinary_{"connections", max_clients, max_clients_per_user};
  Quota queued_{"runs with --gpus", max_queued, max_queued_per_user};
  // Closed, with parcels unread. Their sockets are kept, to see when that ends.
  std::vector<std::shared_ptr<SocketSession>> lingering_;
  // Never less than are unread.
  std::map<uid_t, size_t> parcels_by_user_;
  Errands closer_;
};

}  // namespace vrampool
