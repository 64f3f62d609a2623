// Words for the parts of a snapshot and a record that both the daemon and the command speak of.
#pragma once

#include "metrics/job_record.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

// "process 4242 'python' of ada"
std::string describe(const OutsiderSnapshot& outsider);
// "process 4242 (job 'train-7' of ada)" for the first few.
std::string describe(const std::vector<HolderSnapshot>& holders);
// "failed (status 3)", or "killed (SIGKILL)".
std::string describe_ending(const JobRecord& record);
// What goes after a job's name: all its pauses, and the latest.
std::string describe(const PauseFigures& pauses);

}  // namespace vrampool
