#pragma once

#include <atomic>
#include <semaphore>
#include <string>
#include <thread>

#include "base/time.hpp"

namespace vrampool::cli {

// A bar on standard error, if that is a terminal and this process is in its foreground. A thread
// draws it, so that it goes on while the work is blocked, and it is erased at the end.
class Progress {
 public:
  explicit Progress(uint64_t total);
  ~Progress();

  void set(uint64_t done) { done_.store(done, std::memory_order_relaxed); }

 private:
  void draw_until_stopped();

  const uint64_t total_;
  std::atomic<uint64_t> done_ = 0;
  std::binary_semaphore stop_{0};
  std::thread thread_;
};

}  // namespace vrampool::cli
