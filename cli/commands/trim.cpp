#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

// Of the jobs that the options name.
Result<Usage> usage_of(const TrimOptions& options) {
  TRY_VALUE(pool, fetch_status());
  Usage total;
  for (const JobSnapshot& job : pool.jobs) {
    if (!options.job.empty() && job.name != options.job) continue;
    if (!options.user.empty() && job.user != options.user) continue;
    total += job.usage();
  }
  return total;
}

}  // namespace

Result<> trim_pool(const TrimOptions& options) {
  TRY_VALUE(before, usage_of(options));
  TRY(ask_daemon(wire::TrimT{.job = options.job, .user = options.user}));
  TRY_VALUE(after, usage_of(options));
  return print(text("Held: {} before, {} now{}.\n", before.held, after.held,
                    after.idle ? text(", of which {} is idle", after.idle) : ""));
}

}  // namespace vrampool::cli
