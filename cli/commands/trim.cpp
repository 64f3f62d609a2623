#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

// Of the jobs that the options name.
Result<UsageStatus> usage_of(const TrimOptions& options) {
  TRY_VALUE(pool, fetch_status());
  UsageStatus total;
  for (const JobStatus& job : pool.jobs) {
    if (!options.job.empty() && job.name != options.job) continue;
    if (!options.user.empty() && job.user != options.user) continue;
    total.held_bytes += job.held_bytes;
    total.idle_bytes += job.idle_bytes;
  }
  return total;
}

}  // namespace

Result<> trim_pool(const TrimOptions& options) {
  TRY_VALUE(before, usage_of(options));
  TRY(ask_daemon(wire::TrimT{.job = options.job, .user = options.user}));
  TRY_VALUE(after, usage_of(options));
  return print(text("Held: {} before, {} now{}.\n", before.held_bytes, after.held_bytes,
                    after.idle_bytes ? text(", of which {} is idle", after.idle_bytes) : ""));
}

}  // namespace vrampool::cli
