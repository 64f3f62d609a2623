// The turns of jobs that have asked for none. Such a turn can delay a request, and never fails one.
#pragma once

#include "daemon/policy/turn_giver.hpp"

namespace vrampool::policy {

class Courtesy {
 public:
  Courtesy(Ledger& ledger, PendingRequests& requests, Paces& paces, const Pulses& pulses,
           const Learners& learners, TurnGiver& turns)
      : ledger_(ledger),
        requests_(requests),
        paces_(paces),
        pulses_(pulses),
        learners_(learners),
        turns_(turns) {}

  // Whether the device is too tight for the waiter to grow with no regard to the others.
  bool is_called_for(const Waiter& waiter) const;
  // Whether it must get a turn, or a larger claim.
  bool needs_turn(const Waiter& waiter, Round& round) const;
  // The least room in which its job is expected to get through a step, and what it would claim.
  Bytes high_mark(const Waiter& waiter) const;
  Bytes full_claim(const Waiter& waiter) const;
  // Whether it would leave a job of its user's no room for a step, and as a copy of that job would
  // have none either.
  bool is_surplus(const Waiter& waiter, Round& round) const;

  // Ends the turns of those that do nothing, and gives one to those that have been at work with
  // none, such as a job that had the device to itself.
  void follow_work(Round& round);
  // Gives it a turn, or a larger claim, whatever the others claim.
  void let_in(const Waiter& waiter, TimePoint now);
  // The same, for all its growth in that turn.
  void stop_queueing(const Waiter& waiter, TimePoint now);

 private:
  bool is_in_stride(const Waiter& waiter) const;
  bool is_beyond_turns(const Waiter& waiter, Round& round) const;
  Bytes size_after(const Waiter& waiter) const {
    return ledger_.job_on(waiter.job, waiter.device).held + waiter.bytes;
  }

  Ledger& ledger_;
  PendingRequests& requests_;
  Paces& paces_;
  const Pulses& pulses_;
  const Learners& learners_;
  TurnGiver& turns_;
};

}  // namespace vrampool::policy
