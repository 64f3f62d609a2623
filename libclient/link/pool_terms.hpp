// What the daemon has last said of the pool, and of what it wants from this client.
#pragma once

#include <atomic>
#include <map>
#include <optional>

#include "base/mutex.hpp"
#include "base/spare.hpp"
#include "base/time.hpp"
#include "ipc/message.hpp"

namespace vrampool {

// Thread-safe. Devices are named by UUID, and one outside the pool has sizes of 0.
class PoolTerms {
 public:
  void take(const wire::WelcomeT& welcome) EXCLUDES(mutex_);
  void take(const wire::JoinedT& joined) EXCLUDES(mutex_);
  void take(const wire::PolicyT& policy) EXCLUDES(mutex_);
  void set_pool_size(const std::string& device, Bytes size) EXCLUDES(mutex_);
  void take(const wire::YieldT& yield) EXCLUDES(mutex_);

  Bytes pool_size(const std::string& device) const EXCLUDES(mutex_);
  // The most that the job can hold.
  Bytes ceiling(const std::string& device) const EXCLUDES(mutex_);
  // The same when the process joined, unless only the GPU bounded the job.
  std::optional<Bytes> bound(const std::string& device) const EXCLUDES(mutex_);
  Duration idle_timeout() const EXCLUDES(mutex_);
  // The `wait` that the job has been given, and 0 if it has only the daemon's.
  Duration own_wait() const { return own_wait_; }
  bool is_yield_wanted() const { return yield_wanted_; }
  // True once for each time that the daemon wants the turn.
  bool take_yield() { return yield_wanted_.exchange(false); }
  // As of that time.
  Spare spare() const EXCLUDES(mutex_);

 private:
  std::atomic<bool> yield_wanted_ = false;
  std::atomic<Duration> own_wait_{};

  mutable Mutex mutex_;
  std::map<std::string, Bytes> pool_sizes_ GUARDED_BY(mutex_);
  std::map<std::string, Bytes> ceilings_ GUARDED_BY(mutex_);
  std::map<std::string, Bytes> bounds_ GUARDED_BY(mutex_);
  Duration idle_timeout_ GUARDED_BY(mutex_){};
  Spare spare_ GUARDED_BY(mutex_);
};

}  // namespace vrampool
