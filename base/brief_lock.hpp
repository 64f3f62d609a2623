#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>

#include "base/mutex.hpp"
#include "base/time.hpp"

namespace vrampool {

// A mutex for what takes nanoseconds and waits for nothing. To unlock is a plain store, which
// spares each malloc and free a locked instruction, and a system call when threads meet. So nobody
// is woken, and whoever finds it taken looks again.
class CAPABILITY("mutex") BriefLock {
 public:
  void lock() ACQUIRES() {
    if (taken_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      wait();
    }
  }

  void unlock() RELEASES() { taken_.store(false, std::memory_order_release); }

 private:
  static constexpr int looks_before_sleep = 1000;

  // The sleep lets a holder that has lost its core get it back, whatever the priorities.
  [[gnu::noinline]] void wait() {
    for (Duration pause = 10us;; pause = std::min<Duration>(2 * pause, 200us)) {
      for (int look = 0; look < looks_before_sleep; ++look) {
        if (!taken_.load(std::memory_order_relaxed) &&
            !taken_.exchange(true, std::memory_order_acquire)) {
          return;
        }
      }
      // Unlike libc's, this is no point at which a thread can be cancelled.
      const timespec time{.tv_nsec = pause / 1ns};
      syscall(SYS_nanosleep, &time, nullptr);
    }
  }

  std::atomic<bool> taken_ = false;
};

}  // namespace vrampool
