// Decides a grant: walks a device's pending requests, and finds each its remedy.
#pragma once

#include "daemon/policy/headroom.hpp"

namespace vrampool::policy {

class Granter {
 public:
  Granter(Ledger& ledger, PendingRequests& requests, const Berths& berths, Reclaimer& reclaimer,
          TurnGiver& turns, Headroom& headroom, std::vector<Action>& actions)
      : ledger_(ledger),
        requests_(requests),
        berths_(berths),
        reclaimer_(reclaimer),
        turns_(turns),
        headroom_(headroom),
        actions_(actions) {}

  // Answers every request that can be. `round` goes on to show what keeps the others waiting.
  void serve(Round& round);
  // How much more the job could get, at most after a reclaim.
  Bytes room(JobId job, DeviceId device, TimePoint now) const;

  // What the free capacity lacks for it.
  Bytes shortfall(const Waiter& waiter) const;
  // Whether room that is kept for a context delays it. If so, idle chunks are asked for.
  bool hold_back(const Waiter& waiter, Round& round);
  void grant(const Waiter& waiter, TimePoint now);
  void refuse(const Waiter& waiter, Cause cause, TimePoint now);

 private:
  enum class Remedy : uint8_t {
    own_idle_chunks,
    free_capacity,
    others_idle_chunks,
    headroom,
    wait,
    error
  };

  // One bound on what a job holds, and whose idle chunks would make room under it.
  struct Cap {
    Bytes room;
    Donors donors;
    Cause cause;
  };

  Remedy remedy_for(const Waiter& waiter, Bytes missing, Round& round) const;
  // These give true once they have changed the queue or the ledger.
  bool serve_next(Round& round);
  bool serve_under_caps(const Waiter& waiter, Round& round);
  bool serve_over_cap(const Waiter& waiter, const Cap& cap, Round& round);
  bool grant_in_order(const Waiter& waiter, Round& round);
  void answer_those_that_do_not_wait(const Round& round);

  std::optional<Cap> exceeded_cap(const Waiter& waiter) const;
  bool may_pass(const Waiter& waiter, const Round& round) const;
  Bytes available(JobId job, DeviceId device, Bytes uncharged) const;
  TimePoint deadline_of(const Waiter& waiter) const {
    return waiter.since + ledger_.terms(waiter.job).wait;
  }

  Ledger& ledger_;
  PendingRequests& requests_;
  const Berths& berths_;
  Reclaimer& reclaimer_;
  TurnGiver& turns_;
  Headroom& headroom_;
  std::vector<Action>& actions_;
};

}  // namespace vrampool::policy
