#include "daemon/memory/outside.hpp"

#include <algorithm>

namespace vrampool {
namespace {

// What has only just come may go again, though it looks like a client's context. A request that
// only the context's end could make room for waits this long in vain.
constexpr Duration newness = 2s;

}  // namespace

void Outside::note_release(Bytes bytes, TimePoint now) {
  so_far_.released += bytes;
  if (bytes) unsettled_until_ = now + release_lag;
}

void Outside::note_departure(Bytes held, bool had_context, TimePoint now) {
  if (!held && !had_context) return;
  so_far_.departed += held;
  so_far_.contexts -= had_context ? 1 : 0;
  expect_back(had_context ? context_.value_or(assumed_context) : 0_B, now);
  unsettled_until_ = now + release_lag;
}

void Outside::expect_back(Bytes bytes, TimePoint now) {
  // A context goes with its process's chunks, however long those take.
  const bool stands = now < expected_until_ || lingering_;
  passing_ = std::min((stands ? passing_ : 0_B) + bytes, lasting_);
  expected_until_ = now + release_lag;
}

void Outside::note_measurement(Bytes seen, const Mark& mark, TimePoint now) {
  if (seen != measured()) unsettled_until_ = now + release_lag;
  const Bytes before = lasting_;
  lingering_ =
      std::min(lingering_ + (mark.departed - measured_up_to_.departed), seen.beyond(lasting_));
  lasting_ = seen - lingering_;
  passing_ = passing_.beyond(before.beyond(lasting_));
  // What appears just after a release may be the released chunks themselves.
  if (const Bytes late =
          std::min(lasting_.beyond(before), mark.released - measured_up_to_.released)) {
    expect_back(late, now);
  }
  if (lasting_ > before) grown_at_ = now;
  note_contexts(mark);
  measured_up_to_ = mark;
}

void Outside::note_contexts(const Mark& mark) {
  if (mark.contexts == 0) {
    before_clients_ = mark.expects_context ? std::min(before_clients_, lasting_) : lasting_;
    least_context_ = assumed_context;
    return;
  }
  // The clients' contexts are among what is outside, so they are no larger than this on average. A
  // client that is ending can make the figure too low, and never too high.
  context_ = std::clamp(lasting_ / mark.contexts, context_.value_or(0_B), assumed_context);
  least_context_ = std::min(least_context_, lasting_.beyond(before_clients_) / mark.contexts);
}

// In doubt it is foreign: that makes a request wait, where the other mistake would fail it.
Bytes Outside::foreign(TimePoint now) const {
  if (now < grown_at_ + newness) return lasting_;
  return lasting_.beyond(least_context_ * measured_up_to_.contexts);
}

void Outside::note_no_measurement(const Mark& mark) {
  measured_up_to_ = mark;
  lingering_ = 0_B;
}

Card Outside::card(Bytes memory, TimePoint now) const {
  const bool overdue = now >= expected_until_;
  return {.left = memory.beyond(total()),
          .outside = lasting_,
          .foreign = foreign(now),
          .contexts = measured_up_to_.contexts,
          .returning = total() - lasting_ +
                       (overdue && !lingering_ ? 0_B : std::min(passing_, foreign(now))),
          .overdue = overdue,
          .releasing = so_far_.released - measured_up_to_.released,
          .context = context_.value_or(assumed_context),
          .spare = assumed_context};
}

}  // namespace vrampool
