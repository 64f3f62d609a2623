// Locks whose use Clang checks, with -Wthread-safety. Other compilers see the plain ones.
#pragma once

#include <condition_variable>
#include <mutex>

#ifdef __clang__
#define THREAD_SAFETY(...) __attribute__((__VA_ARGS__))
#else
#define THREAD_SAFETY(...)
#endif

#define CAPABILITY(kind) THREAD_SAFETY(capability(kind))
#define SCOPED_CAPABILITY THREAD_SAFETY(scoped_lockable)
#define GUARDED_BY(mutex) THREAD_SAFETY(guarded_by(mutex))
#define REQUIRES(...) THREAD_SAFETY(requires_capability(__VA_ARGS__))
#define EXCLUDES(...) THREAD_SAFETY(locks_excluded(__VA_ARGS__))
#define ACQUIRES(...) THREAD_SAFETY(acquire_capability(__VA_ARGS__))
#define TRY_ACQUIRES(...) THREAD_SAFETY(try_acquire_capability(__VA_ARGS__))
#define RELEASES(...) THREAD_SAFETY(release_capability(__VA_ARGS__))
// For what the analysis cannot follow. Say why beside it.
#define LOCKS_UNCHECKED THREAD_SAFETY(no_thread_safety_analysis)

namespace vrampool {

class CAPABILITY("mutex") Mutex {
 public:
  void lock() ACQUIRES() { mutex_.lock(); }
  bool try_lock() TRY_ACQUIRES(true) { return mutex_.try_lock(); }
  void unlock() RELEASES() { mutex_.unlock(); }

 private:
  friend class Condition;
  std::mutex mutex_;
};

// Holds a lock for a scope, less the time between unlock() and lock().
template <class Lockable>
class SCOPED_CAPABILITY Lock {
 public:
  explicit Lock(Lockable& mutex) ACQUIRES(mutex) : mutex_(mutex) { mutex.lock(); }
  Lock(const Lock&) = delete;
  ~Lock() RELEASES() {
    if (held_) mutex_.unlock();
  }

  void unlock() RELEASES() {
    held_ = false;
    mutex_.unlock();
  }
  void lock() ACQUIRES() {
    mutex_.lock();
    held_ = true;
  }

 private:
  Lockable& mutex_;
  bool held_ = true;
};

// Wait in a loop: a predicate would be a function of its own, in which Clang knows of no lock.
class Condition {
 public:
  void wait(Mutex& mutex) REQUIRES(mutex) {
    std::unique_lock borrowed{mutex.mutex_, std::adopt_lock};
    condition_.wait(borrowed);
    borrowed.release();
  }

  // False if the deadline has passed.
  template <class Deadline>
  bool wait_until(Mutex& mutex, Deadline deadline) REQUIRES(mutex) {
    std::unique_lock borrowed{mutex.mutex_, std::adopt_lock};
    const auto status = condition_.wait_until(borrowed, deadline);
    borrowed.release();
    return status == std::cv_status::no_timeout;
  }

  void notify_all() { condition_.notify_all(); }

 private:
  std::condition_variable condition_;
};

}  // namespace vrampool
