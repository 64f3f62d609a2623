// `vrampool pause` and `vrampool resume`.
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

// It may have ended by now, and is then no news. With no user, the caller's own comes first.
std::optional<JobSnapshot> look_up(const PauseOptions& options) {
  const auto pool = fetch_status();
  if (!pool) return std::nullopt;
  std::optional<JobSnapshot> found;
  for (const JobSnapshot& job : pool->jobs) {
    const bool is_users =
        options.user.empty() || options.user == job.user || options.user == std::to_string(job.uid);
    if (job.name == options.job && is_users && (!found || job.uid == getuid())) found = job;
  }
  return found;
}

Result<> ask(const Message& request) {
  const TimePoint began = Clock::now();
  std::string told;
  return await_daemon(request, [&](const std::string& reason) {
    if (Clock::now() >= began + 2s && std::exchange(told, reason) != reason) tell(reason);
  });
}

}  // namespace

Result<> pause_job(const PauseOptions& options) {
  TRY(ask(wire::PauseJobT{.job = options.job, .user = options.user}));
  const auto job = look_up(options);
  return job && job->state == JobState::paused ? print(printable(job->blocker, 1000) + '\n')
                                               : Result<>{};
}

Result<> resume_job(const PauseOptions& options) {
  TRY(ask(wire::ResumeJobT{.job = options.job, .user = options.user}));
  const auto job = look_up(options);
  return job ? print(text("Job {} is awake, and holds {}.\n", quote(job->name), job->usage().held))
             : Result<>{};
}

}  // namespace vrampool::cli
