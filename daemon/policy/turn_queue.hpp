// Who has the next turn, of the jobs that have asked for turns and of those for which they are a
// courtesy.
#pragma once

#include "daemon/policy/courtesy.hpp"
#include "daemon/policy/precedence.hpp"

namespace vrampool::policy {

class TurnQueue {
 public:
  TurnQueue(const Ledger& ledger, PendingRequests& requests, const Paces& paces,
            const Learners& learners, const Berths& berths, Reclaimer& reclaimer, TurnGiver& turns,
            Courtesy& courtesy, Precedence& precedence)
      : ledger_(ledger),
        requests_(requests),
        paces_(paces),
        learners_(learners),
        berths_(berths),
        reclaimer_(reclaimer),
        turns_(turns),
        courtesy_(courtesy),
        precedence_(precedence) {}

  // Marks the requests that must wait for a turn, and lets in those that need not keep their place.
  void sort_out(Round& round);
  // The earliest in the queue that would fit with every running job at its floor.
  const Waiter* next_in_line(Round& round) const;
  // Starts its turn, which gives true, or sets about making room for it.
  bool serve(const Waiter& waiter, Round& round);
  // Whether or not its whole claim fits.
  void start(const Waiter& waiter, TimePoint now);

  // The least room in which the waiter's job is expected to get through a step.
  Bytes high_mark(const Waiter& waiter) const;
  // Whether it stays in the queue so as not to take the room of a guarantee that came first.
  bool defers_to_guarantee(const Waiter& waiter, TimePoint now) const;

 private:
  bool needs_turn(const Waiter& waiter, Round& round) const;
  const Admission* guarantee_ahead_of(const Waiter& waiter) const;
  bool may_skip_line(const Waiter& waiter, Round& round) const;
  bool is_eligible(const Waiter& waiter, Round& round) const;
  bool is_running_out_of_time(const Waiter& waiter, TimePoint now) const;
  // The turns whose full claims must fit beside the waiter's.
  std::vector<ClientId> peers_of(const Waiter& waiter) const;
  Bytes with_contexts(const Waiter& waiter, Bytes wanted, bool beside_others) const;
  Bytes shortfall(const Waiter& waiter) const;
  Duration patience_a_turn(const Waiter& next, TimePoint now) const;
  bool is_courtesy(const Waiter& waiter) const { return ledger_.terms(waiter.job).courtesy; }
  bool has_turn(const Waiter& waiter) const {
    return turns_.turn_of(waiter.client, waiter.device) != nullptr;
  }

  const Ledger& ledger_;
  PendingRequests& requests_;
  const Paces& paces_;
  const Learners& learners_;
  const Berths& berths_;
  Reclaimer& reclaimer_;
  TurnGiver& turns_;
  Courtesy& courtesy_;
  Precedence& precedence_;
};

}  // namespace vrampool::policy
