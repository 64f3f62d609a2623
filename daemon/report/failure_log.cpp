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
  const auto is_own = [&](const auto& entry) { return entry.second.uid == record.uid; };
  const bool user_is_full =
      std::ranges::count_if(records_, is_own) >= ptrdiff_t{max_failures_per_user};
  if (user_is_full || records_.size() >= max_failures) {
    records_.erase(std::ranges::min_element(records_, {}, [&](const auto& entry) {
      return std::pair{user_is_full && !is_own(entry), !entry.second.recovered};
    }));
  }
  records_.emplace(Serial{++last_serial_}, std::move(record));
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
