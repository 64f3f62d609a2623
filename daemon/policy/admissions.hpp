// Guarantees that are asked for and not yet given, and when they are.
#pragma once

#include "daemon/policy/turn_giver.hpp"

namespace vrampool {

// A request to raise a job's guarantees, on all devices or none.
struct Admission {
  Ticket ticket{};
  JobId job{};
  Terms terms;
  TimePoint since;
  TimePoint deadline;
};

namespace policy {

class Admissions {
 public:
  Admissions(Ledger& ledger, Reclaimer& reclaimer, const TurnGiver& turns,
             std::vector<Action>& actions)
      : ledger_(ledger), reclaimer_(reclaimer), turns_(turns), actions_(actions) {}

  const std::vector<Admission>& queue() const { return queue_; }
  bool any_waits(DeviceId device) const;

  void add(Admission admission) { queue_.push_back(std::move(admission)); }
  bool cancel(Ticket ticket);
  void drop(JobId job);
  void serve(Rounds& rounds, TimePoint now);

 private:
  bool serve(const Admission& admission, Rounds& rounds, TimePoint now);
  Bytes rise(const Admission& admission, DeviceId device) const;
  bool is_allowed(const Admission& admission) const;
  bool is_under_caps(const Admission& admission, DeviceId device) const;
  bool would_starve(const Admission& earlier, const Admission& later) const;
  Bytes lost_to_contexts(JobId job, DeviceId device) const;

  Ledger& ledger_;
  Reclaimer& reclaimer_;
  const TurnGiver& turns_;
  std::vector<Action>& actions_;
  std::vector<Admission> queue_;
};

}  // namespace policy
}  // namespace vrampool
