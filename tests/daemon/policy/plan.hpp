// What happens in a history, and how each job fared.
#pragma once

#include "daemon/policy/arbiter.hpp"

namespace vrampool::test {

constexpr Duration never = Duration::max();

// What a model job is like. Each of its ranks runs on every one of `devices` in turn.
struct Plan {
  Bytes floor;  // live between steps
  Bytes top;    // live within one, at most
  // A step's top lies between this share of `top` and all of it.
  double least_top = 1;
  // As in a trainer that checks its longest batch first.
  bool starts_at_top = true;
  int steps = 30;
  Duration step_time = 200ms;
  // That many of them come first, a fifth as high and unmarked.
  int evaluations = 0;
  // Of the first after those.
  std::optional<Duration> first_step_time;
  // Whether it keeps a core busy within a step, or sleeps.
  bool computes = true;
  bool marks_steps = true;
  // The library of 0.1.0 does not notice a return to the floor.
  bool finds_floor = true;
  // What it reports for growing back after each turn that it has handed on.
  Duration handover_cost{};
  // After each grant it waits for the driver for this long.
  Duration maps_for{};
  // Each takes a step's time longer over a step than the one before.
  int ranks = 1;
  std::vector<DeviceId> devices{DeviceId{0}};
  Duration starts_at{};
  // From its launcher's start to its ranks' joining, and from theirs to their contexts.
  Duration loads_for{};
  Duration prepares_for{};
  // It neither runs nor answers in between. With `deaf` false, it still answers reclaims.
  Duration pauses_at = never;
  Duration resumes_at = never;
  bool deaf = true;
  // After its last step it stays, and does nothing.
  Duration idles_until{};
  Duration killed_at = never;

  // Before that step its first rank opens the named segment of its first device. If there is none,
  // it gets through a step, and then fills one of this size.
  Bytes segment;
  int opens_at_step = 0;
  // When it ends, its floor stays with the job of this index, which has borrowed it.
  std::optional<size_t> borrower;

  uid_t user = 0;
  Allowance allowance;
  int priority = 0;
  Duration wait = 60s;
  Turns turns = Turns::none;
  bool courtesy = false;
};

// A program outside the pool. It takes what it finds free, up to `bytes`.
struct Outsider {
  Bytes bytes;
  Duration from{};
  Duration until = never;
  DeviceId device{};
};

// For a while, the config gives every device this capacity.
struct Reload {
  Bytes capacity;
  Duration from{};
  Duration until = never;
};

struct Outcome {
  bool finished = false;
  std::optional<Cause> failure;
  bool had_no_context = false;
  Duration began_at{};  // when its last rank was let in
  Duration ended_at{};
  Duration longest_wait{};  // for memory or a turn
  Duration last_waited_at{};
  Bytes most_held_in_queue;  // for a turn, once it had ended its third step
  int turns_lost = 0;        // ended by the daemon
  int turns_handed_on = 0;
  // What it was told that the device can spare, each time that it was asked for its turn.
  std::vector<Spare> spares;
};

}  // namespace vrampool::test
