// What happens when those who could free memory are themselves waiting for some.
#pragma once

#include "daemon/policy/granter.hpp"
#include "daemon/policy/wait_graph.hpp"

namespace vrampool::policy {

class StallBreaker {
 public:
  StallBreaker(Ledger& ledger, const PendingRequests& requests, const Learners& learners,
               const Reclaimer& reclaimer, const TurnGiver& turns, TurnQueue& turn_queue,
               const Precedence& precedence, const Headroom& headroom, Granter& granter,
               const WaitGraph& graph, Sleepers& sleepers)
      : ledger_(ledger),
        requests_(requests),
        learners_(learners),
        reclaimer_(reclaimer),
        turns_(turns),
        turn_queue_(turn_queue),
        precedence_(precedence),
        headroom_(headroom),
        granter_(granter),
        graph_(graph),
        sleepers_(sleepers) {}

  // Tries everything else before it fails a request. True if it changed something.
  bool break_stall(Rounds& rounds, TimePoint now);

 private:
  using Waiters = WaitGraph::Waiters;

  // Each gives true if it changed something.
  bool grant_what_fits(const Waiters& stalled, Rounds& rounds);
  bool cut_claims(const Waiters& stalled);
  bool run_a_queued_job(const Waiters& stalled, Rounds& rounds);
  bool restart_turns(Round& round);
  bool start_best(const Waiters& queued, Round& round);
  bool cut_claim(ClientId holder, DeviceId device);
  bool waive_a_courtesy(const Waiters& knot, Rounds& rounds);
  bool run_for_its_context(const Waiters& stalled, Rounds& rounds);
  bool fail_one(Waiters knot, TimePoint now);

  // True if a pause is under way that will let one of them go on.
  bool pause_for_one(Waiters knot, Rounds& rounds);

  bool is_any_taker_at_work(const Round& round) const;
  bool holds_anything(const Waiter& waiter) const;
  bool is_mid_step(const Waiter& waiter) const;
  bool can_have_its_bytes(const Waiter& waiter, Round& round, Bytes released = {}) const;
  bool awaits_driver(const Waiter& waiter, Round& round) const;
  Bytes lack_for_step(const Waiter& waiter) const {
    return ledger_.shortfall(waiter.job, waiter.device, turn_queue_.high_mark(waiter));
  }

  Ledger& ledger_;
  const PendingRequests& requests_;
  const Learners& learners_;
  const Reclaimer& reclaimer_;
  const TurnGiver& turns_;
  TurnQueue& turn_queue_;
  const Precedence& precedence_;
  const Headroom& headroom_;
  Granter& granter_;
  const WaitGraph& graph_;
  Sleepers& sleepers_;
};

}  // namespace vrampool::policy
