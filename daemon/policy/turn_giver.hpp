// Decides a turn: who has the next, what it claims, and when it ends. Jobs with a peak grow only
// during a turn, so that they share the room for one peak.
#pragma once

#include "daemon/policy/berths.hpp"
#include "daemon/policy/paces.hpp"
#include "daemon/policy/reclaimer.hpp"

namespace vrampool {

// How long a turn lasts at least, unless its holder leaves.
constexpr Duration turn_length = 2s;

namespace policy {

// A client's leave to grow on one device. Its claim is a charge, and so is on the ledger.
struct Turn {
  DeviceId device{};
  TimePoint began;
  TimePoint step_began;
};

class TurnGiver {
 public:
  TurnGiver(Ledger& ledger, const PendingRequests& requests, const Paces& paces,
            const Berths& berths, Reclaimer& reclaimer, std::vector<Action>& actions)
      : ledger_(ledger),
        requests_(requests),
        paces_(paces),
        berths_(berths),
        reclaimer_(reclaimer),
        actions_(actions),
        devices_(ledger.device_count()) {}

  void add_client(ClientId client) { takers_[client] = {}; }
  // What it was told on an earlier connection no longer counts.
  void forget_yield(ClientId client) { takers_.at(client).yield_asked_at.reset(); }
  void remove_client(ClientId client);
  // These three follow the change that they tell of.
  void on_capacity_fell(DeviceId device);
  void on_terms(JobId job);
  void on_step(ClientId client, bool yielded, TimePoint now);
  void restore(ClientId client, DeviceId device, Bytes claim, TimePoint now);

  const std::set<ClientId>& holders(DeviceId device) const {
    return devices_[number(device)].holders;
  }
  bool needs_turn(const Waiter& waiter) const;
  // What the job would be charged with no idle chunk and no turn.
  Bytes floor_of(JobId job, const Round& round) const;
  // What `job` would gain with every other job at its floor.
  Bytes freed_by_yields(JobId job, Round& round) const;
  // Checks that holders, turns and claims agree.
  std::optional<Miscount> audit() const;

  // The earliest in the queue that would fit with every running job at its floor.
  const Waiter* next_in_line(Round& round) const;
  // Starts its turn, which gives true, or sets about making room for it.
  bool serve(const Waiter& waiter, Round& round);
  // Whether or not its whole claim fits.
  void start(ClientId client, DeviceId device, TimePoint now);
  // Asks for turns that others are waiting for, and ends those that are not given up. True if it
  // ended one.
  bool steer(const Round& round, bool contended);

 private:
  // What is kept of a client from turn to turn.
  struct Taker {
    std::optional<Turn> turn;
    Duration longest_step{};
    std::optional<TimePoint> yield_asked_at;

    bool has_turn_on(DeviceId device) const { return turn && turn->device == device; }
  };

  struct OnDevice {
    std::set<ClientId> holders;
    bool yield_asked = false;
  };

  Bytes shortfall(const Waiter& waiter, Bytes wanted, bool beside_others) const;
  void fit_claim(ClientId client);
  void end(ClientId client);
  void ask_to_yield(ClientId client, TimePoint now);
  void let_go_on(ClientId client);

  Ledger& ledger_;
  const PendingRequests& requests_;
  const Paces& paces_;
  const Berths& berths_;
  Reclaimer& reclaimer_;
  std::vector<Action>& actions_;
  std::unordered_map<ClientId, Taker> takers_;
  std::vector<OnDevice> devices_;
};

}  // namespace policy
}  // namespace vrampool
