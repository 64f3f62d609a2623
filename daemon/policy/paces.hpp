// How much room each client's steps have needed, and so how much its next ones will.
#pragma once

#include "daemon/policy/pending_requests.hpp"

namespace vrampool {

constexpr uint64_t learning_steps = 10;
// What a job that has used this much is expected to need at most.
constexpr Bytes with_margin(Bytes high) { return high * 3 / 2; }

// What is known of a client's training steps.
struct Pace {
  uint64_t steps = 0;
  Bytes floor;  // held and not idle, at its latest step end
  Bytes high;   // the most that it has held and not had idle
};

namespace policy {

class Paces {
 public:
  explicit Paces(const Ledger& ledger) : ledger_(ledger) {}

  void set(ClientId client, const Pace& pace) { paces_[client] = pace; }
  void remove_client(ClientId client) { paces_.erase(client); }
  void on_step(ClientId client, Bytes busy, Bytes peak_busy);

  const Pace& of(ClientId client) const { return paces_.at(client); }
  bool learning(ClientId client) const;
  // What its turn claims if there is room.
  Bytes full_claim(ClientId client, DeviceId device) const;
  // The least room in which the waiter's job is expected to get through a step.
  Bytes high_mark(const Waiter& waiter) const;

 private:
  const Ledger& ledger_;
  std::unordered_map<ClientId, Pace> paces_;
};

}  // namespace policy
}  // namespace vrampool
