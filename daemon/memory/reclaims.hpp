// Asking clients for their idle chunks. The policy decides whom to ask.
#pragma once

#include "daemon/jobs/hints.hpp"
#include "daemon/transport/dispatcher.hpp"

namespace vrampool {

class Reclaims {
 public:
  Reclaims(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
           Hints& hints);

  void carry_out(const action::Reclaim& reclaim);

 private:
  void on_reclaimed(Session& session, const wire::ReclaimedT& reclaimed);
  Result<> tell_room(const Reply& reply, const wire::GetRoomT& question);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  Roster& roster_;
  Hints& hints_;
};

}  // namespace vrampool
