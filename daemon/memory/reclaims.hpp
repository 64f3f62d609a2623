// Idle chunks: what clients say that they have, and asking for them. The policy decides whom to
// ask.
#pragma once

#include "daemon/jobs/roster.hpp"
#include "daemon/transport/dispatcher.hpp"

namespace vrampool {

class Reclaims {
 public:
  Reclaims(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster);

  // Gives the arbiter the figures on the stats pages.
  void read_idle_hints(DeviceId device);
  void carry_out(const action::Reclaim& reclaim);

 private:
  void on_reclaimed(Session& session, const wire::ReclaimedT& reclaimed);
  Result<> tell_room(const Reply& reply, const wire::GetRoomT& question);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  Roster& roster_;
};

}  // namespace vrampool
