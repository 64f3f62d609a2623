// The turns that are running: what each claims, and when it ends. Jobs that take turns grow only
// during one, so that they share the room for one peak.
#pragma once

#include "daemon/policy/berths.hpp"
#include "daemon/policy/learners.hpp"
#include "daemon/policy/reclaimer.hpp"

namespace vrampool::policy {

// A client's leave to grow on one device. Its claim is on the ledger.
struct Turn {
  DeviceId device{};
  TimePoint began;
  TimePoint step_began;
  bool courtesy = false;
  // Its job's wait ran out in the queue, so it grows with no regard to the others' claims.
  bool overdue = false;
  // Until then, a pause no longer than its steps is no sign that its holder has finished.
  std::optional<TimePoint> in_stride_until;
};

class TurnGiver {
 public:
  TurnGiver(Ledger& ledger, const PendingRequests& requests, const Paces& paces,
            const Pulses& pulses, const Learners& learners, const Reclaimer& reclaimer,
            std::vector<Action>& actions)
      : ledger_(ledger),
        requests_(requests),
        paces_(paces),
        pulses_(pulses),
        learners_(learners),
        reclaimer_(reclaimer),
        actions_(actions),
        devices_(ledger.device_count()) {}

  void add_client(ClientId client) { takers_[client] = {}; }
  // What it was told on an earlier connection no longer counts.
  void forget_yield(ClientId client) { takers_.at(client).yield_asked_at.reset(); }
  void remove_client(ClientId client);
  // These four follow the change that they tell of.
  void on_capacity_fell(DeviceId device);
  void on_growth(ClientId client) { takers_.at(client).handed_on = false; }
  void on_terms(JobId job);
  void on_step(ClientId client, bool yielded, TimePoint now);

  const std::set<ClientId>& holders(DeviceId device) const {
    return devices_[number(device)].holders;
  }
  // Null unless it has one there.
  const Turn* turn_of(ClientId client, DeviceId device) const;
  bool has_turn_anywhere(ClientId client) const { return takers_.at(client).turn.has_value(); }
  // Whether its last turn was handed on, or taken for not being so, and it has not grown since.
  bool has_handed_on(ClientId client) const { return takers_.at(client).handed_on; }
  // What the job would be charged with no idle chunk and no turn.
  Bytes floor_of(JobId job, const Round& round) const;
  // What `job` would gain with every other job at its floor.
  Bytes freed_by_yields(JobId job, Round& round) const;
  // The same for a job that has no charge.
  Bytes freed_by_yields(Round& round) const;
  // Checks that holders, turns and claims agree.
  std::optional<Miscount> audit() const;

  // Whether or not its whole claim fits.
  void start(const Waiter& waiter, TimePoint now);
  // For a turn that has been going on, though not on these books.
  void restore(ClientId client, DeviceId device, Bytes claim, TimePoint began);
  void set_overdue(ClientId client) { takers_.at(client).turn->overdue = true; }
  // As much of the full claim as the others leave, and `least` in any case.
  void fit_claim(ClientId client, Bytes least = {});
  // Until all claims fit, as after a grant to a job that takes no turns.
  void cut_courtesy_claims(DeviceId device);
  // With no word to its holder.
  void end(ClientId client);
  // Asks for turns that others are waiting for, and ends those that are not given up. True if it
  // ended one.
  bool steer(const Round& round, bool contended);

 private:
  // What is kept of a client from turn to turn.
  struct Taker {
    std::optional<Turn> turn;
    Duration longest_step{};
    std::optional<TimePoint> yield_asked_at;
    // As of when it was last asked to yield: all that it had spent so, and the latest part.
    Duration handover_time{};
    Duration handover_cost{};
    bool handed_on = false;
  };

  struct OnDevice {
    std::set<ClientId> holders;
    bool yield_asked = false;
  };

  Bytes above_floor(JobId job, const Round& round) const {
    return ledger_.job_on(job, round.device).charge() - floor_of(job, round);
  }
  Duration length_of(ClientId holder, const Round& round) const;
  Spare spare(const Round& round) const;
  std::set<ClientId> wanted_turns(const Round& round) const;
  bool has_overstayed(ClientId client, const Round& round) const;
  bool take_back(ClientId client, const Round& round);
  void hand_on(ClientId client);
  void ask_to_yield(ClientId client, const Round& round);
  void let_go_on(ClientId client);

  Ledger& ledger_;
  const PendingRequests& requests_;
  const Paces& paces_;
  const Pulses& pulses_;
  const Learners& learners_;
  const Reclaimer& reclaimer_;
  std::vector<Action>& actions_;
  std::unordered_map<ClientId, Taker> takers_;
  std::vector<OnDevice> devices_;
};

}  // namespace vrampool::policy
