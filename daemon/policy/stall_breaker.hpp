// What happens when every job that could free memory is itself waiting for some.
#pragma once

#include "daemon/policy/granter.hpp"

namespace vrampool::policy {

class StallBreaker {
 public:
  StallBreaker(Ledger& ledger, const PendingRequests& requests, const Paces& paces,
               const Reclaimer& reclaimer, TurnGiver& turns, const Headroom& headroom,
               Granter& granter)
      : ledger_(ledger),
        requests_(requests),
        paces_(paces),
        reclaimer_(reclaimer),
        turns_(turns),
        headroom_(headroom),
        granter_(granter) {}

  // Tries everything else before it fails a request. True if it changed something.
  bool break_stall(Rounds& rounds, TimePoint now);

 private:
  std::vector<DeviceId> stalled_devices(const Rounds& rounds) const;
  bool awaits_driver(DeviceId device, TimePoint now) const;
  bool run_a_queued_job(DeviceId device, bool last_resort, TimePoint now);

  Ledger& ledger_;
  const PendingRequests& requests_;
  const Paces& paces_;
  const Reclaimer& reclaimer_;
  TurnGiver& turns_;
  const Headroom& headroom_;
  Granter& granter_;
};

}  // namespace vrampool::policy
