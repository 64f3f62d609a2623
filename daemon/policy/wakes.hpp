// The paused jobs that want their memory again. Each is promised all of it, on all its GPUs, in one
// decision: two that had got a half each could wait for each other for ever.
#pragma once

#include "daemon/policy/sleepers.hpp"
#include "daemon/policy/turn_giver.hpp"

namespace vrampool {

struct Wake {
  JobId job{};
  TimePoint since;
  // By device: its chunks, and its parked requests.
  std::vector<Bytes> away;
  std::vector<Bytes> awaited;
  // Those requests have had their `wait`.
  bool is_overdue = false;
};

namespace policy {

class Wakes {
 public:
  Wakes(Ledger& ledger, Reclaimer& reclaimer, const TurnGiver& turns, Sleepers& sleepers,
        std::vector<Action>& actions)
      : ledger_(ledger),
        reclaimer_(reclaimer),
        turns_(turns),
        sleepers_(sleepers),
        actions_(actions) {}

  const std::vector<Wake>& queue() const { return queue_; }
  bool any_waits(DeviceId device) const;
  // What it would be promised there, beyond what it holds.
  Bytes need(const Wake& wake, DeviceId device) const;

  // In the place of the job's last one.
  void add(Wake wake);
  // Takes it out of the queue, or its promise away.
  void end(JobId job);
  void serve(Rounds& rounds);

 private:
  bool serve(const Wake& wake, Rounds& rounds);
  Bytes over_cap(JobId job, DeviceId device, Bytes need) const;

  Ledger& ledger_;
  Reclaimer& reclaimer_;
  const TurnGiver& turns_;
  Sleepers& sleepers_;
  std::vector<Action>& actions_;
  std::vector<Wake> queue_;
};

}  // namespace policy
}  // namespace vrampool
