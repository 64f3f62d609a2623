// `vrampool run --gpus`, from its Place until it joins.
//
// A run that waits is no client: it has a connection, and nothing on the roster, on the ledger or
// in the state folder. It keeps its own place, as the time at which it came.
#pragma once

#include "daemon/history/chronicle.hpp"
#include "daemon/policy/placement_queue.hpp"
#include "daemon/queue/surveyor.hpp"
#include "daemon/queue/waiting.hpp"

namespace vrampool {

class Placements {
 public:
  Placements(Scheduler& scheduler, Dispatcher& dispatcher, const Arbiter& arbiter, Roster& roster,
             Devices& devices, Chronicle& chronicle, const PoolPolicy& policy, StateFolder& state);

  // Places nobody until the last daemon's queue has come back, if the state folder says that it had
  // one, or `in_any_case`.
  void await_returns(bool in_any_case);
  // After a change to the policy, or to what is known of the users: for all, or those launched from
  // one job.
  void review_needs(std::optional<JobId> of_outer = {});
  // Places whoever can start. Call it after each event.
  void advance(TimePoint now);
  TimePoint due() const;
  // Adds the queue.
  void describe(Snapshot& snapshot);

 private:
  struct Booked {
    Waiting run;
    Booking booking;
  };

  Result<> on_place(const Reply& reply, const wire::PlaceT& place);
  Result<Waiting> waiting_of(const Reply& reply, const wire::PlaceT& place);
  Result<Candidate> candidate_of(Waiting& waiting);
  void learn_need(Ticket ticket, bool by_command);
  void enqueue(Ticket ticket);
  void withdraw(const Session& session);
  Waiting take(Ticket ticket);
  void count_time(TimePoint now);

  void notice_changes();
  void drop_bookings(TimePoint now);
  void place(const Placement& placement, TimePoint now);
  void tell_newcomers();
  void mark_state();
  std::string blocker_of(const PlacementQueue::Standing& standing) const;

  Scheduler& scheduler_;
  const Ledger& ledger_;
  Roster& roster_;
  Devices& devices_;
  Chronicle& chronicle_;
  const PoolPolicy& policy_;
  const StateFolder& state_;
  const Surveyor surveyor_;

  PlacementQueue queue_;
  // Those whose need is being looked up are here, and not in `queue_` yet.
  std::map<Ticket, Waiting> waiting_;
  std::map<const Session*, Ticket> tickets_;
  std::map<const Session*, Booked> bookings_;
  uint64_t last_ticket_ = 0;

  TimePoint decide_at_ = TimePoint::max();
  TimePoint decided_at_;
  TimePoint awaited_from_;
  TimePoint held_until_;
  // The ledger's generation, and each device's figures, as they last were.
  uint64_t generation_ = 0;
  std::vector<std::pair<Bytes, Bytes>> usable_and_charged_;
  std::vector<std::string> largest_tenants_;
  bool is_marked_ = false;
  QueueActivity activity_;
  TimePoint counted_to_;
};

}  // namespace vrampool
