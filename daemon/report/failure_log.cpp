// The file has one JSON object a line, each with the format's version.
#include "daemon/report/failure_log.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "base/text.hpp"
#include "daemon/report/json.hpp"
#include "daemon/system/log.hpp"
#include "daemon/system/state_folder.hpp"

namespace vrampool {

FailureLog::FailureLog(std::filesystem::path file) : file_(std::move(file)) {
  std::ifstream stream{file_};
  size_t damaged = 0;
  for (std::string line; std::getline(stream, line); ++lines_) {
    if (auto record = parse_failure_line(line)) {
      keep(std::move(*record));
    } else {
      ++damaged;
    }
  }
  if (damaged != 0) {
    log_warning("{} has {} damaged lines, which are dropped. `vrampool why` shows the other {}.",
                quote(file_.native()), damaged, records_.size());
  }
  // The file has command lines, and an earlier daemon may have left it for all to read.
  if (!stream.is_open()) return;
  chmod(file_.c_str(), 0600);
  rewrite();
}

std::deque<FailureRecord> FailureLog::records() const {
  std::deque<FailureRecord> list;
  for (const auto& [serial, record] : records_) list.push_back(record);
  return list;
}

FailureLog::Serial FailureLog::add(FailureRecord record, Serial replaced) {
  const std::string line = failure_line(record);
  const bool replaces = records_.erase(replaced) != 0;
  keep(std::move(record));
  if (replaces) {
    changed_ = true;
  } else if (++lines_ > 2 * max_failures) {
    rewrite();
  } else {
    // This mode makes no file. Only rewrite() does, and for the daemon's user alone.
    std::ofstream stream{file_, std::ios::in | std::ios::ate};
    if (!(stream << line << std::flush)) rewrite();
  }
  return Serial{last_serial_};
}

void FailureLog::remove(Serial serial) { changed_ |= records_.erase(serial) != 0; }

void FailureLog::set_recovered(Serial serial, bool recovered) {
  const auto found = records_.find(serial);
  if (found != records_.end())
    changed_ |= std::exchange(found->second.recovered, recovered) != recovered;
}

void FailureLog::flush() {
  if (changed_) rewrite();
}

void FailureLog::keep(FailureRecord record) {
  std::map<uid_t, size_t> counts{{record.uid, 0}};
  for (const auto& [serial, each] : records_) ++counts[each.uid];
  if (counts[record.uid] >= max_failures_per_user) {
    records_.erase(least_telling(record.uid, record.time));
  } else if (records_.size() >= max_failures) {
    const auto most =
        std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; });
    records_.erase(least_telling(most->first, record.time));
  }
  records_.emplace(Serial{++last_serial_}, std::move(record));
}

// One that is stale, else a probe, else the one that came soonest after another of its job's name.
// So a loop of failures thins itself out, and keeps its first.
FailureLog::Serial FailureLog::least_telling(uid_t uid, int64_t now) const {
  constexpr int64_t stale_after = 7 * 86400;
  std::map<std::string_view, int64_t> last_times;
  std::optional<std::tuple<bool, bool, uint64_t, Serial>> least;
  for (const auto& [serial, record] : records_) {
    if (record.uid != uid) continue;
    // Unsigned, since the file can hold any time.
    const auto since = [](int64_t from, int64_t to) {
      return to > from ? static_cast<uint64_t>(to) - static_cast<uint64_t>(from) : 0;
    };
    const auto [last, is_first] = last_times.try_emplace(stem_of(record.job), record.time);
    const uint64_t gap = since(std::exchange(last->second, record.time), record.time);
    const bool is_stale = since(record.time, now) > stale_after;
    const std::tuple worth{!is_stale, !record.recovered,
                           is_stale   ? 0
                           : is_first ? UINT64_MAX
                                      : gap,
                           serial};
    if (!least || worth < *least) least = worth;
  }
  return std::get<Serial>(*least);
}

void FailureLog::rewrite() {
  std::string content;
  for (const auto& [serial, record] : records_) content += failure_line(record);
  changed_ = false;
  lines_ = records_.size();
  if (const auto done = replace_file(file_, content); !done) {
    log_warning("`vrampool why` will not survive a restart: {}", done.error().message);
  }
}

}  // namespace vrampool
