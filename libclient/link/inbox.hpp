// Takes each message from the daemon to whom it concerns.
#pragma once

#include "libclient/link/channel.hpp"
#include "libclient/link/kept_fds.hpp"
#include "libclient/link/membership.hpp"
#include "libclient/link/pool_terms.hpp"

namespace vrampool {

// For the thread that receives. It never calls the driver.
class Inbox {
 public:
  // Neither may block.
  using OnReclaim = std::function<void(const std::string& uuid, Bytes bytes)>;
  using OnPause = std::function<void(const wire::PauseOrderT& order)>;

  Inbox(Channel& channel, Membership& membership, PoolTerms& terms, const KeptFds& kept_fds)
      : channel_(channel), membership_(membership), terms_(terms), kept_fds_(kept_fds) {}

  void on_reclaim(OnReclaim handler) { on_reclaim_ = std::move(handler); }
  void on_pause(OnPause handler) { on_pause_ = std::move(handler); }

  // False if no message came in time. Fails if the socket has ended, or the Join was refused.
  Result<bool> dispatch_one(Duration patience);

 private:
  void route(Received received);
  void answer(const wire::RecallT& recall);

  Channel& channel_;
  Membership& membership_;
  PoolTerms& terms_;
  const KeptFds& kept_fds_;
  OnReclaim on_reclaim_;
  OnPause on_pause_;
};

}  // namespace vrampool
