// What the kernel says of another process. Pid 0 is one in a namespace that hides it.
#pragma once

#include <sys/types.h>

#include <cerrno>
#include <csignal>
#include <ctime>

#include "base/time.hpp"

namespace vrampool {

inline bool is_gone(pid_t pid) { return pid != 0 && kill(pid, 0) != 0 && errno == ESRCH; }

// Of all the process's threads. 0 for one that is gone or hidden.
inline Duration cpu_time_of(pid_t pid) {
  clockid_t clock{};
  timespec used{};
  if (pid == 0 || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
    return {};
  return 1s * used.tv_sec + 1ns * used.tv_nsec;
}

}  // namespace vrampool
