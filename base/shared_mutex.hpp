// A readers-writer lock whose use Clang checks. A writer takes it with Lock.
#pragma once

#include <shared_mutex>

#include "base/mutex.hpp"

namespace vrampool {

class CAPABILITY("mutex") SharedMutex {
 public:
  void lock() ACQUIRES() { mutex_.lock(); }
  void unlock() RELEASES() { mutex_.unlock(); }

 private:
  friend class SharedLock;
  std::shared_mutex mutex_;
};

class SCOPED_CAPABILITY SharedLock {
 public:
  explicit SharedLock(SharedMutex& mutex) THREAD_SAFETY(acquire_shared_capability(mutex))
      : lock_(mutex.mutex_) {}
  ~SharedLock() RELEASES() = default;

 private:
  std::shared_lock<std::shared_mutex> lock_;
};

}  // namespace vrampool
