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
  // Those of its steps that it has marked. The others ended with a return to its floor.
  uint64_t marked = 0;
};

namespace policy {

class Paces {
 public:
  // The latest time that a client grew well past all that it had held lately.
  struct Record {
    Bytes held;
    TimePoint set_at;
    uint64_t steps_since = 0;

    bool is_broken_by(Bytes bytes) const { return bytes > held + held / 16; }
  };

  explicit Paces(const Ledger& ledger) : ledger_(ledger) {}

  void set(ClientId client, const Pace& pace) { paces_[client] = {pace}; }
  void remove_client(ClientId client) { paces_.erase(client); }
  // The last of them ended `at`.
  void on_steps(ClientId client, uint64_t count, Bytes busy, Bytes peak_busy, TimePoint at);
  void on_mark(ClientId client) { ++paces_.at(client).marked; }
  void set_varying(ClientId client, bool varies) { paces_.at(client).varies = varies; }
  void on_growth(ClientId client, DeviceId device, TimePoint now);
  // What it has held until now says nothing of its next steps.
  void forget_lately(ClientId client);
  void rotate_peaks();

  const Pace& of(ClientId client) const { return paces_.at(client); }
  const Record& record(ClientId client) const { return paces_.at(client).record; }
  // Its job's. A claim has that on top of what the client's own steps need.
  Bytes credit(ClientId client, DeviceId device) const {
    return ledger_.job_on(ledger_.job_of(client), device).credit;
  }
  bool learning(ClientId client) const;
  // Or in the first of a new size. Training may follow an evaluation, whose steps nothing marks.
  bool is_in_first_step(ClientId client) const {
    return of(client).marked == 0 && record(client).steps_since == 0;
  }
  // For a courtesy, in place of `high`: nobody gave that peak, so it must not count for ever.
  Bytes high_lately(ClientId client, DeviceId device) const;
  // What its turn claims if there is room.
  Bytes full_claim(ClientId client, DeviceId device) const;
  // For a job that has asked for turns: the least room in which it is expected to get through a
  // step.
  Bytes high_mark(const Waiter& waiter) const;

 private:
  struct Known : Pace {
    RecentPeak held_lately;
    Record record;
    bool varies = false;
  };

  static Bytes margin(const Known& pace, Bytes high);

  const Ledger& ledger_;
  std::unordered_map<ClientId, Known> paces_;
};

}  // namespace policy
}  // namespace vrampool
