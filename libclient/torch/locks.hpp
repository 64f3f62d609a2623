// Locks whose use Clang checks, with -Wthread-safety. The adapter is compiled on the user's
// machine, where base/mutex.hpp is not.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#ifdef __clang__
#define THREAD_SAFETY(...) __attribute__((__VA_ARGS__))
#else
#define THREAD_SAFETY(...)
#endif

#define CAPABILITY(kind) THREAD_SAFETY(capability(kind))
#define SCOPED_CAPABILITY THREAD_SAFETY(scoped_lockable)
#define GUARDED_BY(mutex) THREAD_SAFETY(guarded_by(mutex))
#define REQUIRES(...) THREAD_SAFETY(requires_capability(__VA_ARGS__))
#define ACQUIRES(...) THREAD_SAFETY(acquire_capability(__VA_ARGS__))
#define RELEASES(...) THREAD_SAFETY(release_capability(__VA_ARGS__))

namespace vrampool::adapter {

template <class Plain>
class CAPABILITY("mutex") Checked {
 public:
  void lock() ACQUIRES() { mutex_.lock(); }
  void unlock() RELEASES() { mutex_.unlock(); }

 private:
  Plain mutex_;
};

using Mutex = Checked<std::mutex>;
using RecursiveMutex = Checked<std::recursive_mutex>;

// For a few nanoseconds' work. A mutex costs a second atomic operation, to unlock.
class CAPABILITY("mutex") SpinLock {
 public:
  void lock() ACQUIRES() {
    while (taken_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      wait();
    }
  }
  void unlock() RELEASES() { taken_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void wait() const {
    // A sleep, since a yield never lets a holder of lower real-time priority run.
    for (int spins = 0; taken_.load(std::memory_order_relaxed); ++spins) {
      if (spins > 1000) std::this_thread::sleep_for(std::chrono::microseconds{20});
    }
  }

  std::atomic<bool> taken_ = false;
};

template <class Lockable>
class SCOPED_CAPABILITY Lock {
 public:
  explicit Lock(Lockable& mutex) ACQUIRES(mutex) : mutex_(mutex) { mutex.lock(); }
  Lock(const Lock&) = delete;
  ~Lock() RELEASES() { mutex_.unlock(); }

 private:
  Lockable& mutex_;
};

}  // namespace vrampool::adapter
