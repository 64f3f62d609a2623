// The jobs whose peaks are not known yet, and those that are doing nothing.
//
// A job whose peak is known gets through its step within its claim. One that explores may need all
// the rest, so two that were both in the middle of a step could leave each other no way on.
#pragma once

#include "daemon/policy/paces.hpp"
#include "daemon/policy/pulses.hpp"
#include "daemon/policy/round.hpp"

namespace vrampool {

// How long a turn lasts at least, unless its holder leaves.
constexpr Duration turn_length = 2s;
// Jobs that use less than one in this many parts of the room never hold each other up.
constexpr uint64_t roomy_share = 4;

namespace policy {

class Learners {
 public:
  Learners(const Ledger& ledger, const PendingRequests& requests, const Paces& paces,
           const Pulses& pulses)
      : ledger_(ledger), requests_(requests), paces_(paces), pulses_(pulses) {}

  // Whether the client is doing nothing. With `between_steps`, it may pause for as long as its
  // steps take.
  bool rests(ClientId client, const Round& round, bool between_steps = false) const;
  // Whether it is at work, with a peak that is still rising. `more` is what it asks for.
  bool explores(ClientId client, const Round& round, Bytes more = {}) const;
  // Whether it is at work on its first step, which can take minutes.
  bool is_warming_up(ClientId client, const Round& round) const;
  // What it holds beyond its floor.
  Bytes progress(ClientId client, DeviceId device) const;
  bool is_near_floor(ClientId client, DeviceId device) const;
  // The client that must get through its step before the waiter's may go on, if any.
  std::optional<ClientId> ahead_of(const Waiter& waiter, const Round& round) const;

 private:
  bool guards_first_step(ClientId client, const Round& round) const;
  bool lacks_memory(ClientId client, DeviceId device) const;
  bool is_rival(ClientId client, const Waiter& waiter, const Round& round) const;

  const Ledger& ledger_;
  const PendingRequests& requests_;
  const Paces& paces_;
  const Pulses& pulses_;
};

}  // namespace policy
}  // namespace vrampool
