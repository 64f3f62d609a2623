// What a process does when the daemon ends before it has answered: it asks the next one.
#pragma once

#include <optional>
#include <thread>

#include "base/result.hpp"
#include "base/time.hpp"

namespace vrampool {

// Decides whether an attempt that failed is made again. It never waits.
class SuccessorSearch {
 public:
  // Between attempts.
  static constexpr Duration interval = 100ms;

  explicit SuccessorSearch(Duration patience) : patience_(patience) {}

  // The search begins only if a daemon was there and went: where there never was one, none is on
  // its way. It ends with any answer but "no daemon", or when its patience does.
  bool goes_on_after(const Error& failure, TimePoint now);

 private:
  Duration patience_;
  std::optional<TimePoint> deadline_;
};

// For a caller that can wait. `outcome` is that of its first attempt.
template <class T, class Attempt>
Result<T> retry_with_successor(Result<T> outcome, Duration patience, Attempt attempt) {
  SuccessorSearch search{patience};
  while (!outcome && search.goes_on_after(outcome.error(), Clock::now())) {
    std::this_thread::sleep_for(SuccessorSearch::interval);
    outcome = attempt();
  }
  return outcome;
}

}  // namespace vrampool
