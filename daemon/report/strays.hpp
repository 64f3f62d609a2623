// Tells a `vrampool run` of a process under its command that has GPU memory outside the pool.
#pragma once

#include "daemon/jobs/roster.hpp"
#include "daemon/memory/devices.hpp"

namespace vrampool {

class Strays {
 public:
  Strays(Scheduler& scheduler, Roster& roster, const Devices& devices);

  // Call it each second.
  void review();

 private:
  Scheduler& scheduler_;
  Roster& roster_;
  const Devices& devices_;
  // A process may make its context just before it joins, so it must be seen twice.
  std::set<pid_t> seen_;
  // The driver lists a client for a while after its end.
  std::map<pid_t, TimePoint> excused_until_;
};

}  // namespace vrampool
