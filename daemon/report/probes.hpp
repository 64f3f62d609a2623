// Tells a failure from a probe. Batch-size finders, cuDNN's search for an engine and programs that
// spill are refused memory as a matter of course, and go on with less.
//
// It reads no clock.
#pragma once

#include "base/time.hpp"
#include "ipc/stats_page.hpp"

namespace vrampool {

// What a process has done in all.
struct Doings {
  uint64_t allocations = 0;
  Duration cpu_time{};
};

// One process's refusals, since it was last judged.
class Probes {
 public:
  // How long it has to show that it goes on.
  static constexpr Duration patience = 30s;
  // More than a program takes to die.
  static constexpr Duration work_on_host = 5s;

  void on_refusal(const Doings& doings, TimePoint now) {
    // One that only ever tries again gains no time by that.
    if (refusals_ == 0 || has_gone_on(doings)) due_ = now + patience;
    ++refusals_;
    at_refusal_ = doings;
  }

  TimePoint due() const { return due_; }
  bool has_gone_on(const Doings& doings) const {
    return doings.allocations != at_refusal_.allocations ||
           doings.cpu_time >= at_refusal_.cpu_time + work_on_host;
  }

  // For a process that has ended. A dying one can still allocate, and a search can end on a
  // refusal, so how it ended comes first.
  bool has_ended_well(const Doings& doings, Exit exit) const {
    if (exit == Exit::success || exit == Exit::failure) return exit == Exit::success;
    return has_gone_on(doings) && (exit == Exit::unknown || refusals_ > 1);
  }

 private:
  uint64_t refusals_ = 0;
  Doings at_refusal_;
  TimePoint due_;
};

}  // namespace vrampool
