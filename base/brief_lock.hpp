#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

#include "base/mutex.hpp"

namespace vrampool {

// A mutex whose uncontended path is inline. The two calls into libc that std::mutex makes are an
// eighth of the time of a malloc or free.
class CAPABILITY("mutex") BriefLock {
 public:
  void lock() ACQUIRES() {
    uint32_t seen = unlocked;
    if (!state_.compare_exchange_strong(seen, taken, std::memory_order_acquire)) [[unlikely]] {
      wait();
    }
  }

  void unlock() RELEASES() {
    if (state_.exchange(unlocked, std::memory_order_release) == awaited) [[unlikely]] {
      futex(FUTEX_WAKE_PRIVATE, 1);
    }
  }

 private:
  enum : uint32_t { unlocked, taken, awaited };

  [[gnu::noinline]] void wait() {
    while (state_.exchange(awaited, std::memory_order_acquire) != unlocked) {
      futex(FUTEX_WAIT_PRIVATE, awaited);
    }
  }

  void futex(int operation, uint32_t value) {
    syscall(SYS_futex, &state_, operation, value, nullptr, nullptr, 0);
  }

  std::atomic<uint32_t> state_ = unlocked;
};

}  // namespace vrampool
