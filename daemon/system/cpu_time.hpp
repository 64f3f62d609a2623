#pragma once

#include <sys/types.h>

#include <ctime>

#include "base/time.hpp"

namespace vrampool {

// Of all the process's threads. 0 for one that has ended, or is in a namespace that hides it.
inline Duration cpu_time_of(pid_t pid) {
  clockid_t clock{};
  timespec used{};
  if (pid == 0 || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
    return {};
  return 1s * used.tv_sec + 1ns * used.tv_nsec;
}

}  // namespace vrampool
