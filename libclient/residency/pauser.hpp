#pragma once

#include <deque>
#include <span>
#include <thread>

#include "ipc/pause.hpp"
#include "libclient/residency/device_heap.hpp"

namespace vrampool {

// The thread that pauses the process and wakes it, as the daemon orders. It tells its whole state
// after each order and each change, so a new daemon needs nothing of the last one's.
class Pauser {
 public:
  Pauser(Connection& connection, Gate& gate, std::span<const std::unique_ptr<DeviceHeap>> heaps);
  ~Pauser();

  // Returns at once.
  void take(const wire::PauseOrderT& order);

 private:
  void run();
  void follow(const wire::PauseOrderT& order);
  Result<> carry_out(const wire::PauseOrderT& order);
  Result<> drain(const wire::PauseOrderT& order);
  Result<> close_gate(TimePoint deadline);
  Result<> await_work(TimePoint deadline);
  Result<> evict();
  Result<> wake();
  Result<> check_going_on() const;
  // For a pause that is meant only for an idle job.
  Result<> check_not_wanted() const;
  void note_use();
  void explain_wait();
  void report();

  Connection& connection_;
  Gate& gate_;
  const std::span<const std::unique_ptr<DeviceHeap>> heaps_;
  std::atomic<bool> stopping_ = false;

  Mutex mutex_;
  Condition stirred_;
  bool is_stirred_ GUARDED_BY(mutex_) = false;
  std::deque<wire::PauseOrderT> orders_ GUARDED_BY(mutex_);

  // These are the thread's own.
  PauseStage stage_ = PauseStage::running;
  // That of the latest drain, with the `held` and `reason` that have come since.
  wire::PauseOrderT terms_;
  uint64_t answered_ = 0;
  std::string trouble_;
  Bytes to_keep_;
  TimePoint used_at_ = Clock::now();
  TimePoint reopens_at_;
  std::optional<TimePoint> explains_at_;
  std::optional<TimelineRange> pause_range_;
  std::vector<uint8_t> reported_;

  std::thread thread_;
};

}  // namespace vrampool
