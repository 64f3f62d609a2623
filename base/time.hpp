#pragma once

#include <algorithm>
#include <chrono>
#include <string>

namespace vrampool {

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
using Duration = Clock::duration;
using namespace std::chrono_literals;

// No time limit. Unlike Duration::max() it can be added to any clock's time, with room to spare,
// also by a client of any release that is sent it as a number.
constexpr Duration forever = 24h * 365 * 100;

constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// For a reading of the monotonic clock that another process sends: it is not after `now`.
constexpr TimePoint to_time_point(int64_t nanoseconds, TimePoint now) {
  return nanoseconds > 0 ? std::min(now, TimePoint{std::chrono::nanoseconds{nanoseconds}}) : now;
}

// "250 ms", "30 s", "1.5 h"
std::string to_text(Duration duration);

}  // namespace vrampool
