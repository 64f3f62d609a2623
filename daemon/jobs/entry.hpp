// The options under which a process joins a job. Only `vrampool set` changes a running job's.
#pragma once

#include "ipc/job_options.hpp"

namespace vrampool {

struct RunningJob {
  JobOptions options;
  bool uses_memory = false;
  bool changed_by_set = false;
};

struct Entry {
  JobOptions options;
  // For the user, if they are not what the process asked for.
  std::string notice;
};

// `running` is the job that the Join names, if there is one. `last` is what it ended with, if
// known.
Result<Entry> entry_of(const wire::JoinT& join, const std::optional<RunningJob>& running,
                       const JobOptions* last = nullptr);

// What of a program's name everyone may see. A process's own title can be a piece of its command
// line.
std::string public_name_of(const std::string& program);

}  // namespace vrampool
