// A session on a socket: reading in turn with the others, and the messages that wait to be sent.
#pragma once

#include <deque>

#include "daemon/transport/event_loop.hpp"
#include "daemon/transport/session.hpp"
#include "ipc/socket.hpp"

namespace vrampool {

class SocketSession final : public Session {
 public:
  class Owner {
   public:
    virtual void on_message(SocketSession& session, const Message& message) = 0;
    // It reads and sends no more. Its socket is still to be taken.
    virtual void on_close(SocketSession& session) = 0;
    virtual void discard(std::vector<UniqueFd> fds) = 0;
    // A parcel is a message with fds. False if the user may be sent no more.
    virtual bool count_parcel(uid_t uid) = 0;

   protected:
    ~Owner() = default;
  };

  SocketSession(EventLoop& loop, Owner& owner, Socket socket, const Peer& peer, User peer_user);

  // From now until it closes.
  void read();
  void send(Message message) override;
  void send_if_possible(Message message) override;
  void discard(std::vector<UniqueFd> fds) override { owner_.discard(std::move(fds)); }
  void close() override;
  bool is_open() const override { return watch_.has_value(); }

  // Never less than are unread, and 0 once the peer has read everything.
  size_t unread_parcels();
  Socket take_socket() { return std::move(socket_); }

 private:
  void flush();
  void give_up(const std::string& why);
  void drop_unsent();

  EventLoop& loop_;
  Owner& owner_;
  Socket socket_;
  std::optional<EventLoop::Watch> watch_;
  std::deque<Message> unsent_;
  size_t parcels_ = 0;
  bool failed_ = false;
};

}  // namespace vrampool
