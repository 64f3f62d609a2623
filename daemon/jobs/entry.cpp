#include "daemon/jobs/entry.hpp"

#include "base/text.hpp"

namespace vrampool {

Result<Entry> entry_of(const wire::JoinT& join, const std::optional<RunningJob>& running,
                       const JobOptions* last) {
  JobOptions asked;
  TRY(asked.set_all(join.options));
  JobOptions known;
  TRY(known.set_all(join.known_options));
  const bool inherits = !join.job.empty() && join.job == join.outer_job;
  Entry entry{running ? running->options : inherits && last != nullptr ? *last : known};
  // The command of a `run` is still starting its job, and may give what the flags left open.
  if (!running || (!join.by_name && !join.launcher && !running->uses_memory)) {
    entry.options.fill_in(asked);
  }
  // A job of that name may have started anew since the process was launched.
  if (running && !running->changed_by_set && !join.launcher) asked.fill_in(known);
  const std::string differences = entry.options.differences(asked);
  if (differences.empty()) return entry;

  // A command that has not started yet loses nothing by a refusal.
  if (join.launcher && join.lease.empty()) {
    return error(
        Status::invalid_argument,
        "Job {} is running, and has {}. Leave those options out to join it, choose another "
        "name, or change the job with `vrampool set`.",
        quote(join.job), differences);
  }
  entry.notice =
      text("Job {} has {}, and this process takes the job's. Change it with `vrampool set`.",
           quote(join.job), differences);
  return entry;
}

std::string public_name_of(const std::string& program) {
  const bool is_word = !program.empty() && program.find_first_of(" \t\n=") == std::string::npos;
  return is_word ? printable(program, 64) : "job";
}

}  // namespace vrampool
