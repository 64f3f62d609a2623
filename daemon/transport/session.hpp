// One connection, as the daemon's parts see it. None of its calls ever waits for the peer.
#pragma once

#include <algorithm>
#include <memory>

#include "daemon/system/accounts.hpp"
#include "ipc/message.hpp"

namespace vrampool {

// Whoever owes it an answer shares it, so it can outlive its socket.
class Session : public std::enable_shared_from_this<Session> {
 public:
  virtual ~Session() = default;

  // A peer that cannot take the message is disconnected, later in the loop.
  virtual void send(Message message) = 0;
  // For a message that will be repeated: it is dropped if earlier ones are still waiting.
  virtual void send_if_possible(Message message) = 0;
  // Fds that were meant for it. A close can wait for the driver, so the event loop makes none.
  virtual void discard(std::vector<UniqueFd> fds) = 0;
  // The dispatcher has heard of it when this returns.
  virtual void close() = 0;
  virtual bool is_open() const = 0;

  bool is_in_group(gid_t group) const {
    return group == gid || std::ranges::find(groups, group) != groups.end();
  }

  User user;
  pid_t pid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  bool greeted = false;
  // Its Hello has said that it will ask for GPUs.
  bool queues = false;
  size_t unanswered = 0;
  // Set by a Join.
  std::optional<ClientId> client;
};

}  // namespace vrampool
