// Clients that have waited for memory in vain, and what they could have had at best since that wait
// began. Programs probe with requests that are too large, and one wait answers for them all.
#pragma once

#include "daemon/policy/turn_giver.hpp"

namespace vrampool::policy {

class VainWaits {
 public:
  VainWaits(const Ledger& ledger, const PendingRequests& requests, const Reclaimer& reclaimer,
            const TurnGiver& turns)
      : ledger_(ledger),
        requests_(requests),
        reclaimer_(reclaimer),
        turns_(turns),
        outcomes_(ledger.device_count()),
        under_way_(ledger.device_count()) {}

  // Before a round's decisions.
  void observe(Round& round);
  // Nothing since its client's last wait began would have made room for it.
  bool is_hopeless(const Waiter& waiter, Round& round) const;
  // One who was in its way has been refused, and may be about to end.
  void give_hope(const Waiter& waiter) { watch_of(waiter).has_hope = true; }
  // It is refused at the end of its wait, or with none.
  void on_timeout(const Waiter& waiter, Round& round);
  void on_spared(const Waiter& waiter, TimePoint now);
  // Whether the client's latest such refusal came with no wait of its own.
  bool was_spared(ClientId client, DeviceId device) const;
  void remove_client(ClientId client);

 private:
  // A request that is waiting.
  struct Watch {
    Bytes best;
    bool has_hope = false;
  };

  struct Outcome {
    Bytes best;
    Duration waited{};
    TimePoint came_at;
    TimePoint stands_until;
    TimePoint observed_at;
    bool spared = false;
  };

  Watch& watch_of(const Waiter& waiter) { return under_way_[number(waiter.device)][waiter.ticket]; }
  // The most that the client could hold, with all that the others can be asked for now.
  Bytes reach(ClientId client, Round& round) const;

  const Ledger& ledger_;
  const PendingRequests& requests_;
  const Reclaimer& reclaimer_;
  const TurnGiver& turns_;
  // For each device.
  std::vector<std::map<ClientId, Outcome>> outcomes_;
  std::vector<std::unordered_map<Ticket, Watch>> under_way_;
};

}  // namespace vrampool::policy
