#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

constexpr size_t most_shown = 10;

std::string render(const FailureRecord& failure) {
  return text("{}  job {} of {}, process {}{}  ({}{}{})\n{}{}",
              local_time(failure.time, "%F %T %Z"), quote(failure.job), printable(failure.user),
              failure.pid, failure.origin.empty() ? "" : " in " + printable(failure.origin),
              printable(failure.cause),
              failure.refusals > 1 ? text(", the last of {} refusals", failure.refusals) : "",
              failure.recovered ? "; it went on" : "",
              failure.command.empty() ? "" : text("  $ {}\n", printable(failure.command, 600)),
              printable_lines(failure.message, "  "));
}

}  // namespace

Result<> why(const WhyOptions& options) {
  TRY_VALUE(json, fetch_json(wire::GetFailuresT{.job = options.job}));
  if (options.json) return print(json);
  TRY_VALUE(failures, parse_failures(json));
  if (failures.empty()) {
    return print(text("No failure{} is on record.\n",
                      options.job.empty() ? "" : " of a job named " + quote(options.job)));
  }
  // Probes make way for failures, and the many of one name for the few of another. The latest comes
  // last, next to the prompt.
  const size_t hidden = failures.size() - std::min(failures.size(), most_shown);
  while (failures.size() > most_shown) {
    std::map<std::pair<uid_t, std::string_view>, size_t> counts;
    for (const FailureRecord& each : failures) ++counts[{each.uid, stem_of(each.job)}];
    failures.erase(std::ranges::max_element(failures, {}, [&](const FailureRecord& each) {
      return std::pair{each.recovered, counts.at({each.uid, stem_of(each.job)})};
    }));
  }
  std::string output = hidden > 0 ? text("`why --json` has {} more.\n", hidden) : "";
  for (const FailureRecord& failure : failures) {
    output += (output.empty() ? "" : "\n") + render(failure);
  }
  return print(output);
}

}  // namespace vrampool::cli
