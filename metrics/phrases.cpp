#include "metrics/phrases.hpp"

#include <array>

#include "base/text.hpp"

namespace vrampool {
namespace {

// glibc has sigabbrev_np only from 2.32 on.
std::string name_of_signal(int signal) {
  constexpr std::array names{"HUP",  "INT",    "QUIT", "ILL",   "TRAP", "ABRT", "BUS",  "FPE",
                             "KILL", "USR1",   "SEGV", "USR2",  "PIPE", "ALRM", "TERM", "STKFLT",
                             "CHLD", "CONT",   "STOP", "TSTP",  "TTIN", "TTOU", "URG",  "XCPU",
                             "XFSZ", "VTALRM", "PROF", "WINCH", "POLL", "PWR",  "SYS"};
  const bool has_name = signal >= 1 && signal <= std::ssize(names);
  return has_name ? text("SIG{}", names[signal - 1]) : text("signal {}", signal);
}

}  // namespace

std::string describe(const OutsiderSnapshot& outsider) {
  return text("process {}{}{}", outsider.pid,
              outsider.name.empty() ? "" : " " + quote(outsider.name),
              outsider.user.empty() ? "" : " of " + outsider.user);
}

std::string describe(const std::vector<HolderSnapshot>& holders) {
  constexpr size_t most_named = 4;
  std::string words;
  for (size_t i = 0; i < std::min(holders.size(), most_named); ++i) {
    words += text("{}process {} (job {} of {})", i == 0 ? "" : ", ", holders[i].pid,
                  quote(holders[i].job), holders[i].user);
  }
  return holders.size() > most_named ? text("{} and {} more", words, holders.size() - most_named)
                                     : words;
}

std::string describe(const PauseFigures& pauses) {
  return text(
      "was paused {}{}, for {} in all, and moved {}.{}{}",
      pauses.count == 1 ? "" : text("{} times, the last ", pauses.count), pauses.reason,
      pauses.paused, pauses.moved, pauses.stayed ? text(" {} could not move.", pauses.stayed) : "",
      pauses.latest_waking > 0s ? text(" It last took {} to wake.", pauses.latest_waking) : "");
}

std::string describe_ending(const JobRecord& record) {
  std::string how = record.ending.name;
  if (record.ending == Ending::out_of_memory) how = "out of memory";
  if (record.signal) return text("{} ({})", how, name_of_signal(*record.signal));
  return record.exit_status.value_or(0) != 0 ? text("{} (status {})", how, *record.exit_status)
                                             : how;
}

}  // namespace vrampool
