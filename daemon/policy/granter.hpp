// Decides a grant: walks a device's pending requests, and finds each its remedy.
#pragma once

#include "daemon/policy/headroom.hpp"
#include "daemon/policy/precedence.hpp"
#include "daemon/policy/sleepers.hpp"
#include "daemon/policy/turn_queue.hpp"
#include "daemon/policy/vain_waits.hpp"

namespace vrampool::policy {

class Granter {
 public:
  Granter(Ledger& ledger, PendingRequests& requests, Paces& paces, Pulses& pulses,
          const Berths& berths, Reclaimer& reclaimer, TurnGiver& turns, TurnQueue& turn_queue,
          Guarantees& guarantees, Precedence& precedence, Headroom& headroom, VainWaits& vain_waits,
          Sleepers& sleepers, std::vector<Action>& actions)
      : ledger_(ledger),
        requests_(requests),
        paces_(paces),
        pulses_(pulses),
        berths_(berths),
        reclaimer_(reclaimer),
        turns_(turns),
        turn_queue_(turn_queue),
        guarantees_(guarantees),
        precedence_(precedence),
        headroom_(headroom),
        vain_waits_(vain_waits),
        sleepers_(sleepers),
        actions_(actions) {}

  // Answers every request that can be. `round` goes on to show what keeps the others waiting.
  void serve(Round& round);
  // A request for which an earlier wait has shown that there is no room. False if there is none.
  bool refuse_one_without_hope(Round& round);

  // What the free capacity lacks for it, with what a guarantee would give up for it.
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
    // These two are for a named segment, from the job that grows it.
    askers_guarantee,
    askers_idle_chunks,
    // Once idle chunks have been waited for in vain.
    cached_segments,
    headroom,
    idle_jobs,
    wait,
    error
  };

  // One bound on what a job holds, and whose idle chunks would make room under it.
  struct Cap {
    Bytes room;
    Donors donors;
    Cause cause;
  };

  // With the bytes that are missing for it.
  std::pair<Remedy, Bytes> remedy_for(const Waiter& waiter, Round& round) const;
  Sleepers::Plea plea_of(const Waiter& waiter, Bytes missing, Round& round) const;
  void make_room_for_peak(const Waiter& waiter, Round& round);
  TimePoint deadline_with_yields(const Waiter& waiter, Round& round) const;
  bool would_drop_in_vain(const Waiter& waiter, TimePoint now) const;
  // These give true once they have changed the queue or the ledger.
  bool serve_next(Round& round);
  bool serve_under_caps(const Waiter& waiter, Round& round);
  bool serve_over_cap(const Waiter& waiter, const Cap& cap, Round& round);
  bool grant_in_order(const Waiter& waiter, Round& round);
  void reprieve_those_in_its_way(const Waiter& refused);
  void answer_those_that_do_not_wait(const Round& round);

  std::optional<Cap> exceeded_cap(const Waiter& waiter) const;
  bool may_pass(const Waiter& waiter, const Round& round) const;
  // How far its growth would reach into the room that is kept for contexts.
  Bytes in_kept_room(const Waiter& waiter) const;
  Bytes available(JobId job, DeviceId device, Bytes uncharged) const;
  TimePoint deadline_of(const Waiter& waiter) const {
    return std::max(waiter.since, waiter.withheld_at) + ledger_.wait_of(waiter.client);
  }

  Ledger& ledger_;
  PendingRequests& requests_;
  Paces& paces_;
  Pulses& pulses_;
  const Berths& berths_;
  Reclaimer& reclaimer_;
  TurnGiver& turns_;
  TurnQueue& turn_queue_;
  Guarantees& guarantees_;
  Precedence& precedence_;
  Headroom& headroom_;
  VainWaits& vain_waits_;
  Sleepers& sleepers_;
  std::vector<Action>& actions_;
};

}  // namespace vrampool::policy
