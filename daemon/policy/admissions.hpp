// Guarantees that are asked for and not yet given, and when they are.
#pragma once

#include "daemon/policy/guarantees.hpp"
#include "daemon/policy/sleepers.hpp"
#include "daemon/policy/turn_giver.hpp"

namespace vrampool {

// A request to raise a job's guarantees, on all devices or none.
struct Admission {
  Ticket ticket{};
  JobId job{};
  Terms terms;
  TimePoint since;
  TimePoint deadline;

  Bytes guarantee(DeviceId device) const { return terms.devices[number(device)].guarantee; }
};

namespace policy {

// A decision costs the same however long the queue is. It is walked only if the last walk's answer
// may have changed, and a walk is linear.
class Admissions {
 public:
  Admissions(const Ledger& ledger, Reclaimer& reclaimer, const TurnGiver& turns, Sleepers& sleepers,
             Guarantees& guarantees, std::vector<Action>& actions)
      : ledger_(ledger),
        reclaimer_(reclaimer),
        turns_(turns),
        sleepers_(sleepers),
        guarantees_(guarantees),
        actions_(actions),
        devices_(ledger.device_count()) {}

  // By priority, and then arrival.
  const std::vector<Admission>& queue() const { return queue_; }
  bool any_waits(DeviceId device) const { return devices_[number(device)].any_waits; }
  // The first there that waits for nothing but room, as of the last serve().
  const std::optional<Admission>& front(DeviceId device) const {
    return devices_[number(device)].front;
  }

  void add(Admission admission);
  bool cancel(Ticket ticket);
  void drop(JobId job);
  void serve(Rounds& rounds, TimePoint now);

 private:
  // How much may be guaranteed to later jobs, with an earlier one still fitting once the jobs that
  // were there before it have ended.
  struct Slack {
    Bytes bytes = max_size;
    JobId job{};
  };

  // What a walk has found.
  struct OnDevice {
    bool any_waits = false;
    std::optional<Admission> front;
    // The two tightest so far, of different jobs.
    std::array<Slack, 2> slacks;
    // With less room than this, those that the device holds up stay so.
    Bytes least_room = max_size;
    // The jobs with a guarantee, oldest first, each with its own and those of all later ones.
    std::vector<std::pair<JobId, Bytes>> guaranteed_from;
    size_t jobs_yet_to_start = 0;
  };

  bool may_have_changed(Rounds& rounds, TimePoint now) const;
  bool walk(Rounds& rounds, TimePoint now);
  OnDevice survey(DeviceId device) const;
  bool serve(const Admission& admission, Rounds& rounds, TimePoint now);
  void note_waiting(const Admission& admission);
  Bytes rise(const Admission& admission, DeviceId device) const;
  bool is_under_caps(const Admission& admission) const;
  bool would_starve_another(const Admission& admission) const;
  Bytes lost_to_contexts(JobId job, DeviceId device) const;

  const Ledger& ledger_;
  Reclaimer& reclaimer_;
  const TurnGiver& turns_;
  Sleepers& sleepers_;
  Guarantees& guarantees_;
  std::vector<Action>& actions_;
  std::vector<Admission> queue_;
  std::vector<OnDevice> devices_;
  // The last walk's answer holds until then, for this generation of the ledger.
  TimePoint walk_at_;
  uint64_t generation_ = 0;
};

}  // namespace policy
}  // namespace vrampool
