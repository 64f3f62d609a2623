#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/commands/tables.hpp"
#include "cli/terminal/terminal.hpp"
#include "metrics/phrases.hpp"

namespace vrampool::cli {
namespace {

constexpr auto right = Table::Align::right;
constexpr size_t usually_shown = 20;
constexpr size_t usually_in_json = 1000;
// Less is what starting takes.
constexpr Duration shortest_wait = 500ms;

std::string hours(double value) { return text("{:.2f}", value); }
std::string waited(Duration time) { return time >= shortest_wait ? to_text(time) : ""; }

std::string gpus_of(const JobRecord& job) {
  std::string list;
  for (size_t i = 0; i < job.uuids.size(); ++i) {
    const auto index = i < job.indices.size() ? job.indices[i] : std::nullopt;
    list += (i == 0 ? "" : ",") + (index ? std::to_string(*index) : short_uuid(job.uuids[i]));
  }
  return list;
}

std::string ended_table(const std::vector<JobRecord>& jobs) {
  Table table{{{"ENDED"},
               {"JOB"},
               {"USER"},
               {"GPU"},
               {"RAN", right},
               {"WAITED", right},
               {"HOW"},
               {"PEAK HELD", right},
               {"PEAK LIVE", right},
               {"FLOOR", right},
               {"GiB-H", right},
               {"IDLE GiB-H", right},
               {"COMMAND"}}};
  for (const JobRecord& job : jobs) {
    const Consumption& used = job.consumption;
    const std::chrono::duration<double> ran{job.ended - job.started};
    table.add_row({local_time(static_cast<std::time_t>(job.ended), "%F %R"), job.name, job.user,
                   gpus_of(job), to_text(std::chrono::round<Duration>(ran)), waited(used.waited),
                   describe_ending(job), unless_zero(job.peak_held), unless_zero(job.peak_live),
                   unless_zero(job.floor), hours(used.held_gib_hours), hours(used.idle_gib_hours),
                   job.command});
  }
  return table.render();
}

std::string user_table(const std::vector<UserTotals>& users) {
  Table table{{{"USER"},
               {"JOBS", right},
               {"FAILED", right},
               {"GPU-HOURS", right},
               {"WAITED", right},
               {"GiB-H", right},
               {"IDLE GiB-H", right}}};
  for (const UserTotals& each : users) {
    table.add_row({each.user, std::to_string(each.jobs), std::to_string(each.failed),
                   hours(each.gpu_hours), waited(each.consumption.waited),
                   hours(each.consumption.held_gib_hours), hours(each.consumption.idle_gib_hours)});
  }
  return table.render();
}

std::string render(const HistoryReport& report, const HistoryOptions& options) {
  const std::string within = options.since > 0s ? text(" in the last {}", options.since) : "";
  if (report.jobs.empty()) {
    return text("No job{} has ended{}.\n",
                options.job.empty() ? "" : " named " + quote(options.job), within);
  }
  uint64_t all = 0;
  for (const UserTotals& each : report.users) all += each.jobs;
  std::string output = ended_table(report.jobs);
  for (const JobRecord& job : report.jobs) {
    if (job.pauses.count == 0) continue;
    output += printable(text("{} {}", job.name, describe(job.pauses)), 1000) + '\n';
  }
  if (all > 1) {
    output += text("\nAll {} that have ended{}{}:\n{}", all, within,
                   all > report.jobs.size() ? " (--last lists more of them)" : "",
                   user_table(report.users));
  }
  return report.next_time ? output + '\n' + printable_lines(report.next_time->advice) : output;
}

}  // namespace

Result<> history(const HistoryOptions& options) {
  wire::GetHistoryT question;
  question.job = options.job;
  question.within_ms = options.since / 1ms;
  question.last = options.last.value_or(options.json ? usually_in_json : usually_shown);
  TRY_VALUE(json, fetch_json(std::move(question)));
  if (options.json) return print(json);
  TRY_VALUE(report, parse_history(json));
  if (!report.trouble.empty()) tell(report.trouble);
  return print(render(report, options));
}

}  // namespace vrampool::cli
