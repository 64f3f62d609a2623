#include "daemon/entry.hpp"

#include "base/text.hpp"

namespace vrampool {

Result<Entry> entry_of(const wire::JoinT& join, const std::optional<RunningJob>& running) {
  JobOptions asked;
  TRY(asked.set_all(join.options));
  Entry entry;
  if (running) {
    entry.options = running->options;
  } else {
    TRY(entry.options.set_all(join.known_options));
  }
  // The command of a `run` is still starting its job, and may give what the flags left open.
  if (!running || (!join.by_name && !join.launcher && !running->uses_memory)) {
    entry.options.fill_in(asked);
  }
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

}  // namespace vrampool
