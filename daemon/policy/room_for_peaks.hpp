// What one more CUDA context would mean for the jobs that take turns. A context stays for as long
// as its job queues, so it must leave each of them the room for its peak.
#pragma once

#include "daemon/policy/turn_giver.hpp"

namespace vrampool::policy {

class RoomForPeaks {
 public:
  RoomForPeaks(const Ledger& ledger, const PendingRequests& requests, const Paces& paces,
               const Learners& learners, const Berths& berths, const TurnGiver& turns)
      : ledger_(ledger),
        requests_(requests),
        paces_(paces),
        learners_(learners),
        berths_(berths),
        turns_(turns) {}

  // Whether a context of `job` would leave some job no room for its peak, with the others at their
  // floors.
  bool would_be_taken(JobId job, const Round& round) const;
  // Whether `job` waits for room for its context with no time limit.
  bool would_queue(JobId job, DeviceId device) const;
  // Whether several turns are running that `job` must have regard to.
  bool run_side_by_side(JobId job, const Round& round) const;

 private:
  Bytes expected_peak(ClientId client, DeviceId device, bool is_new) const;
  Bytes peak_out_of_courtesy(ClientId client, const Round& round) const;
  bool is_crowded(DeviceId device) const;

  const Ledger& ledger_;
  const PendingRequests& requests_;
  const Paces& paces_;
  const Learners& learners_;
  const Berths& berths_;
  const TurnGiver& turns_;
};

}  // namespace vrampool::policy
