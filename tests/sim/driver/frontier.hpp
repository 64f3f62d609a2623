// The order of work, as vector clocks.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>

#include "tests/sim/machine/queue.hpp"

namespace vrampool::sim {

// The work of one stream, numbered from 1. It outlives the stream, as the work does.
struct Timeline {
  CUcontext context = nullptr;
  std::uint64_t queued = 0;
  std::uint64_t observed = 0;   // the program has seen this much complete
  std::uint64_t signalled = 0;  // a host function has begun behind this much
  int holds = 0;
  TimePoint free_at;  // when the latest of its work that has run ended
};

// A set of work: on each timeline, all up to some number.
class Frontier {
 public:
  using Marks = std::map<std::shared_ptr<Timeline>, std::uint64_t>;

  void add(const std::shared_ptr<Timeline>& timeline, std::uint64_t number) {
    std::uint64_t& mark = marks_[timeline];
    mark = std::max(mark, number);
  }

  void merge(const Frontier& other) {
    for (const auto& [timeline, number] : other.marks_) {
      if (number > timeline->observed) add(timeline, number);
    }
  }

  // Whether some of the work has not been seen complete. Forgets the rest.
  bool pending() {
    std::erase_if(marks_, [](const auto& mark) { return mark.second <= mark.first->observed; });
    return !marks_.empty();
  }

  [[nodiscard]] bool held() const {
    return std::ranges::any_of(marks_, [](const auto& mark) {
      return mark.first->holds > 0 && mark.second > mark.first->observed;
    });
  }

  // Whether all of `other` is in this set, or the program can know that it is complete.
  [[nodiscard]] bool covers(const Frontier& other) const {
    return std::ranges::all_of(other.marks_, [&](const auto& mark) {
      const auto own = marks_.find(mark.first);
      const std::uint64_t known = std::max(mark.first->observed, mark.first->signalled);
      return mark.second <= known || (own != marks_.end() && mark.second <= own->second);
    });
  }

  void signal() {
    for (const auto& [timeline, number] : marks_) {
      timeline->signalled = std::max(timeline->signalled, number);
    }
  }

  void observe() {
    for (const auto& [timeline, number] : marks_) {
      timeline->observed = std::max(timeline->observed, number);
    }
    marks_.clear();
  }

  [[nodiscard]] const Marks& marks() const { return marks_; }

 private:
  Marks marks_;
};

}  // namespace vrampool::sim
