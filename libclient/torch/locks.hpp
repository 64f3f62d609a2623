// Locks whose use Clang checks, with -Wthread-safety. The adapter is compiled on the user's
// machine, where base/mutex.hpp is not.
#pragma once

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
