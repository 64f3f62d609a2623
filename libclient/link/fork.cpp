#include "libclient/link/fork.hpp"

#include <pthread.h>

#include "base/mutex.hpp"

namespace vrampool {

uint32_t fork_depth = 0;

namespace {

struct Registry {
  Mutex mutex;
  std::vector<int> fds GUARDED_BY(mutex);
};

Registry& registry();

// Unchecked: the first takes the lock, and fork() calls one of the others to release it.
void before_fork() LOCKS_UNCHECKED { registry().mutex.lock(); }
void in_parent() LOCKS_UNCHECKED { registry().mutex.unlock(); }
void in_child() LOCKS_UNCHECKED {
  for (const int fd : registry().fds) close(fd);
  registry().fds.clear();
  ++fork_depth;
  registry().mutex.unlock();
}

// Never destroyed: our threads may run while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    pthread_atfork(before_fork, in_parent, in_child);
    return new Registry;
  }();
  return *instance;
}

}  // namespace

ClosedOnFork ClosedOnFork::adopt(const std::function<std::vector<UniqueFd>()>& open) {
  ClosedOnFork adopted;
  const Lock lock{registry().mutex};
  adopted.fds_ = open();
  for (const UniqueFd& fd : adopted.fds_) registry().fds.push_back(fd.get());
  return adopted;
}

ClosedOnFork::~ClosedOnFork() {
  if (fds_.empty()) return;
  const Lock lock{registry().mutex};
  for (const UniqueFd& fd : fds_) std::erase(registry().fds, fd.get());
  fds_.clear();
}

void close_on_fork(int fd) {
  const Lock lock{registry().mutex};
  registry().fds.push_back(fd);
}

void stop_closing_on_fork() {
  const Lock lock{registry().mutex};
  registry().fds.clear();
}

void forget_on_fork(int fd) {
  const Lock lock{registry().mutex};
  std::erase(registry().fds, fd);
}

}  // namespace vrampool
