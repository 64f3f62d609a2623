// Carries out queued work.
//
// Work runs as late as a GPU could run it: when the program asks about it, or about something that
// waits for it. So a program that leaves out a synchronise reads stale bytes every time, and not
// only on a bad day. Time is counted from when the work could have begun.
#pragma once

#include <deque>
#include <optional>

#include "tests/sim/driver/frontier.hpp"
#include "tests/sim/driver/operation.hpp"

namespace vrampool::sim {

class Engine {
 public:
  // Nothing if the work is complete. Otherwise when to try again, which is TimePoint::max() if that
  // is after a hold's release.
  using Retry = std::optional<TimePoint>;

  explicit Engine(AddressSpace& space) : space_(space) {}

  // The operation is the timeline's latest work. `work` is that, with all that it waits for.
  void queue(const std::shared_ptr<Timeline>& timeline, const Frontier& work, Operation operation);
  // These do as much as can be done now.
  Retry run(const Frontier& work);
  Retry run_eager();
  // The context is gone or broken. Its part of `work` will never run, and counts as complete.
  void abandon(CUcontext context, const Frontier& work);

 private:
  struct Task {
    std::uint64_t number;
    Frontier work;
    TimePoint queued_at;
    Operation operation;
    std::optional<TimePoint> start;
  };

  Retry run(const std::shared_ptr<Timeline>& timeline, std::uint64_t number);
  Retry run(Timeline& timeline, Task& task);

  AddressSpace& space_;
  // Work with no effect and no time, which is most, leaves no task.
  std::map<std::shared_ptr<Timeline>, std::deque<Task>> tasks_;
  Frontier eager_;
};

}  // namespace vrampool::sim
