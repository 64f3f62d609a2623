#include <algorithm>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {

Result<> set_job(const SetOptions& options) {
  const JobChoice& job = options.job;
  wire::SetJobT request;
  request.job = job.name;
  request.user = options.user;
  request.options = job.options.to_wire();
  if (const auto done = ask_daemon(std::move(request)); !done) {
    const auto pool = done.status() == Status::not_found ? fetch_status() : Snapshot{};
    if (!pool || std::ranges::count(pool->queue, job.name, &QueuedSnapshot::name) == 0)
      return done.error();
    return error(Status::not_found,
                 "{} is queued for its GPUs, and is no job yet. To change it, end its `run` with "
                 "Ctrl-C and start it anew.",
                 quote(job.name));
  }
  std::string changes;
  for (const auto& [key, value] : job.options.given()) {
    changes += text("{}{} {}", changes.empty() ? "" : ", ", key, printable(value));
  }
  return print(text("Job {} now has {}.\n", quote(job.name), changes));
}

}  // namespace vrampool::cli
