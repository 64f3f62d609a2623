#include "libclient/link/fork.hpp"

#include <pthread.h>

#include <mutex>

namespace vrampool {

uint32_t fork_depth = 0;

namespace {

struct Registry {
  std::mutex mutex;
  std::vector<int> fds;
};

// Never destroyed: our threads may run while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   [] {
                     for (const int fd : registry().fds) close(fd);
                     registry().fds.clear();
                     ++fork_depth;
                     registry().mutex.unlock();
                   });
    return new Registry;
  }();
  return *instance;
}

}  // namespace

ClosedOnFork ClosedOnFork::adopt(const std::function<std::vector<UniqueFd>()>& open) {
  ClosedOnFork adopted;
  const std::lock_guard lock{registry().mutex};
  adopted.fds_ = open();
  for (const UniqueFd& fd : adopted.fds_) registry().fds.push_back(fd.get());
  return adopted;
}

ClosedOnFork::~ClosedOnFork() {
  if (fds_.empty()) return;
  const std::lock_guard lock{registry().mutex};
  for (const UniqueFd& fd : fds_) std::erase(registry().fds, fd.get());
  fds_.clear();
}

void close_on_fork(int fd) {
  const std::lock_guard lock{registry().mutex};
  registry().fds.push_back(fd);
}

void forget_on_fork(int fd) {
  const std::lock_guard lock{registry().mutex};
  std::erase(registry().fds, fd);
}

}  // namespace vrampool
