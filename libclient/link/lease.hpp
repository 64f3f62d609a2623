// The client's side of its lease: the files that it keeps locked. ipc/lease.hpp says what for.
#pragma once

#include <string>

#include "base/mutex.hpp"
#include "base/result.hpp"
#include "libclient/link/fork.hpp"

namespace vrampool {

// Any thread may ask its name. The rest is for the one that receives.
class Lease {
 public:
  // Empty before the first.
  std::string name() const EXCLUDES(mutex_);

  // Locks a new lease, and only then lets go of the last.
  Result<> replace(std::string name, ClosedOnFork file) EXCLUDES(mutex_);
  // Locks the file that the daemon has put in the place of a deleted one.
  void renew(ClosedOnFork file);
  // A forked child has none of its parent's locks.
  Result<> lock_again() const;

 private:
  ClosedOnFork file_;
  // They close with the lease. Two may be of one file, and to close either would unlock it.
  std::vector<ClosedOnFork> renewals_;

  mutable Mutex mutex_;
  std::string name_ GUARDED_BY(mutex_);
};

}  // namespace vrampool
