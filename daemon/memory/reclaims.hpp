// Asking clients for their idle chunks. The policy decides whom to ask.
#pragma once

#include "daemon/jobs/roster.hpp"
#include "daemon/transport/dispatcher.hpp"

namespace vrampool {

class Reclaims {
 public:
  Reclaims(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster);

  void carry_out(const action::Reclaim& reclaim);

 private:
  void on_reclaimed(Session& session, const wire::ReclaimedT& reclaimed);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  Roster& roster_;
};

}  // namespace vrampool
