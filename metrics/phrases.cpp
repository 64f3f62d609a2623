#include "metrics/phrases.hpp"

#include <cstring>

#include "base/text.hpp"

namespace vrampool {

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

std::string describe_ending(const JobRecord& record) {
  const char* const signal = record.signal ? sigabbrev_np(*record.signal) : nullptr;
  std::string how = record.ending.name;
  if (record.ending == Ending::out_of_memory) how = "out of memory";
  if (record.signal) {
    return text("{} ({})", how,
                signal != nullptr ? text("SIG{}", signal) : text("signal {}", *record.signal));
  }
  return record.exit_status.value_or(0) != 0 ? text("{} (status {})", how, *record.exit_status)
                                             : how;
}

}  // namespace vrampool
