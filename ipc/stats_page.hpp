// Counters that a client publishes to the daemon without a system call.
//
// The page holds no lock, so a client that is killed or stopped cannot hold up the daemon. The
// daemon uses the figures for display and as hints: a client can write anything here.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "base/floor_returns.hpp"
#include "base/result.hpp"
#include "base/unique_fd.hpp"
#include "base/usage.hpp"

namespace vrampool {

constexpr size_t max_devices = 32;

// What is known of how a process ends.
enum class Exit : uint8_t {
  unknown,
  // It will tell when it calls exit(). If it is gone and has not, it was killed or called _exit().
  untold,
  success,
  failure
};

// What only a counter publishes.
struct Counting {
  // The bytes of all its calls to the driver that have begun, and that have ended. They wrap round.
  uint64_t begun = 0;
  uint64_t ended = 0;
  Bytes managed;
  // Rises when the process has called the driver.
  uint64_t stirrings = 0;
};

struct StatsSample {
  Usage usage;
  Bytes peak_live;
  uint64_t allocations = 0;
  FreeRangeSizes free_ranges;
  FloorReturns returns;
  Exit exit = Exit::unknown;
  Counting counting;
  // When a call last passed the gate, or a little later. Unset without one.
  TimePoint used_at;
  // All that the process has spent on handing turns on and growing back, but for queueing.
  Duration handover_time{};
  // A thread is getting chunks and mapping them.
  bool growing = false;
};

// One device's counters. One writer at a time. Released clients write this layout: use the spare
// room for new fields.
class alignas(256) StatsSlot {
 public:
  void publish(const Usage& usage, Bytes peak_live, uint64_t allocations) {
    write([&] { put(usage, peak_live, allocations); });
  }
  void publish(const Usage& usage, Bytes peak_live, uint64_t allocations,
               const Counting& counting) {
    write([&] {
      put(usage, peak_live, allocations);
      put(begun_, counting.begun);
      put(ended_, counting.ended);
      put(managed_, counting.managed.count());
      put(stirrings_, counting.stirrings);
    });
  }
  void publish(const FloorReturns& returns);
  // These need not agree with the rest, and are refreshed once a second.
  void publish(const FreeRangeSizes& sizes);
  void publish(Exit exit) { put(exit_, static_cast<uint64_t>(exit)); }
  void publish_use(TimePoint at) { put(used_at_, at.time_since_epoch() / 1ns); }

  // From any thread.
  void begin_growth() { ++growths_; }
  void end_growth() { --growths_; }
  void add_handover_time(Duration time) { handover_time_ += time / 1ns; }

  // Nothing if the writer was in the middle of each of a few tries.
  std::optional<StatsSample> read() const;

 private:
  using Word = std::atomic<uint64_t>;
  static void put(Word& word, uint64_t value) { word.store(value, std::memory_order_release); }
  void put(const Usage& usage, Bytes peak_live, uint64_t allocations) {
    put(held_, usage.held.count());
    put(live_, usage.live.count());
    put(rounding_, usage.rounding.count());
    put(idle_, usage.idle.count());
    put(peak_live_, peak_live.count());
    put(allocations_, allocations);
  }
  // Every store is a release, so a reader that sees one sees the odd sequence before it.
  template <class Puts>
  void write(Puts puts) {
    const uint64_t sequence = sequence_.load(std::memory_order_relaxed);
    put(sequence_, sequence + 1);
    puts();
    put(sequence_, sequence + 2);
  }

  Word sequence_, held_, live_, rounding_, idle_, peak_live_, allocations_, largest_free_;
  std::array<Word, free_range_bounds.size() + 1> free_counts_;
  Word returns_, returned_at_, floor_, peak_busy_, vary_, exit_;
  Word begun_, ended_, managed_, stirrings_, used_at_, handover_time_, growths_;
};

class StatsPage {
 public:
  // A memfd sealed against resizing, so that no client can make the daemon's reads fault.
  static Result<UniqueFd> create();
  static Result<StatsPage> map(const UniqueFd& fd);

  // By the client's ordinal.
  StatsSlot& slot(size_t device) const { return slots_[device]; }

 private:
  std::shared_ptr<void> region_;
  StatsSlot* slots_ = nullptr;
};

}  // namespace vrampool
