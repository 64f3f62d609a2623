// The clock and the thread that the daemon's parts run on. Tests give them their own.
#pragma once

#include <functional>

#include "base/time.hpp"

namespace vrampool {

class Scheduler {
 public:
  using Callback = std::function<void()>;

  virtual ~Scheduler() = default;

  virtual TimePoint now() const = 0;
  // From any thread.
  virtual void post(Callback callback) = 0;
  virtual void post_at(TimePoint at, Callback callback) = 0;
};

}  // namespace vrampool
