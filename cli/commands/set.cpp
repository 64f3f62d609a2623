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
  TRY(ask_daemon(std::move(request)));
  std::string changes;
  for (const auto& [key, value] : job.options.given()) {
    changes += text("{}{} {}", changes.empty() ? "" : ", ", key, printable(value));
  }
  return print(text("Job {} now has {}.\n", quote(job.name), changes));
}

}  // namespace vrampool::cli
