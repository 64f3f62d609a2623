// Who waits for whom. A request waits for all that hold memory on its device, a process that opens
// a named segment for its filler, and a segment for the processes that have it open. Whoever waits
// for nothing may yet give back all that it has, and so may a program outside the pool.
#pragma once

#include <functional>

#include "daemon/policy/turn_queue.hpp"

namespace vrampool {

// What named segments add to the graph.
struct Ties {
  // From a client to the filler that it waits for.
  std::multimap<ClientId, ClientId> fillers;
  // From a segment's account to a client that has it open.
  std::multimap<ClientId, ClientId> users;
};

namespace policy {

class WaitGraph {
 public:
  using Waiters = std::vector<const Waiter*>;

  WaitGraph(const Ledger& ledger, const PendingRequests& requests, const Reclaimer& reclaimer,
            const TurnQueue& turn_queue)
      : ledger_(ledger), requests_(requests), reclaimer_(reclaimer), turn_queue_(turn_queue) {}

  // They may name clients that have ended.
  void set_ties(Ties ties) { ties_ = std::move(ties); }

  // The requests on devices where every process that holds memory is itself waiting.
  Waiters standstill(const Rounds& rounds) const;
  // The requests that would not fit even if all who can go on had gone, with all their memory.
  // Those that only wait for such a knot are left out, since they need not fail.
  Waiters deadlock(const Rounds& rounds) const;
  // The clients that cannot go on until these are answered.
  std::set<ClientId> blocked_by(const Waiters& waiters) const;

 private:
  using Stuck = std::set<ClientId>;
  // Takes out of the waiters those on the round's device that may yet be served.
  using Release = std::function<void(Waiters&, const Stuck&, const Round&)>;

  Waiters reduce(const Rounds& rounds, const Release& release) const;
  Waiters innermost(Waiters waiters) const;
  bool is_stuck(ClientId client, const Stuck& stuck) const;
  bool may_free_memory(JobId job, const Stuck& stuck, DeviceId device) const;
  Bytes kept_by(JobId job, const Stuck& stuck, const Round& round) const;
  Bytes best_capacity(DeviceId device, const Stuck& stuck) const;

  const Ledger& ledger_;
  const PendingRequests& requests_;
  const Reclaimer& reclaimer_;
  const TurnQueue& turn_queue_;
  Ties ties_;
};

}  // namespace policy
}  // namespace vrampool
