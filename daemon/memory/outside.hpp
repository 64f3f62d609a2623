// The memory of one GPU that is in use outside the pool, and how much of it is on its way out.
//
// NVML gives one figure for all of it. The rest is inferred from what the pool has let go.
#pragma once

#include <optional>

#include "daemon/policy/card.hpp"

namespace vrampool {

// It reads no clock.
class Outside {
 public:
  // What had happened when a measurement was ordered, and so is in it.
  struct Mark {
    Bytes released;
    Bytes departed;
    uint64_t contexts = 0;
    bool expects_context = false;
  };

  // The daemon has released chunks that nobody maps.
  void note_release(Bytes bytes, TimePoint now);
  // A client is known to have a context.
  void note_context() { ++so_far_.contexts; }
  // Whether one may be making its context.
  void expect_context(bool expected) { so_far_.expects_context = expected; }
  // A client has ended. Its bytes are outside the pool until they are seen to be free.
  void note_departure(Bytes held, bool had_context, TimePoint now);

  Mark mark() const { return so_far_; }
  // These come in the order of their marks.
  void note_measurement(Bytes seen, const Mark& mark, TimePoint now);
  void note_no_measurement(const Mark& mark);

  Bytes measured() const { return lasting_ + lingering_; }
  Bytes total() const { return measured() + (so_far_.departed - measured_up_to_.departed); }
  // Whether memory has changed hands so lately that the driver may still be busy with it.
  bool is_unsettled(TimePoint now) const { return now < unsettled_until_; }
  // But for its headroom.
  Card card(Bytes memory, TimePoint now) const;

 private:
  void expect_back(Bytes bytes, TimePoint now);
  void note_contexts(const Mark& mark);
  Bytes foreign(TimePoint now) const;

  Mark so_far_;
  Mark measured_up_to_;
  // What dead clients held. A forked child can keep it for any length of time.
  Bytes lingering_;
  Bytes lasting_;
  // The part of `lasting_` that is only guessed to be going, and so is expected for a while only.
  Bytes passing_;
  TimePoint expected_until_;
  TimePoint unsettled_until_;
  TimePoint grown_at_;
  // What a client's context takes at most, and at least.
  std::optional<Bytes> context_;
  Bytes least_context_ = assumed_context;
  // What was there before any of the present clients came.
  Bytes before_clients_;
};

}  // namespace vrampool
