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

void FailureLog::add(FailureRecord record) {
  keep(std::move(record));
  if (++lines_ > 2 * max_failures) return rewrite();
  // This mode makes no file. Only rewrite() does, and for the daemon's user alone.
  std::ofstream stream{file_, std::ios::in | std::ios::ate};
  if (!(stream << failure_line(records_.back()) << std::flush)) rewrite();
}

void FailureLog::keep(FailureRecord record) {
  const auto is_own = [&](const FailureRecord& other) { return other.uid == record.uid; };
  if (std::ranges::count_if(records_, is_own) >= ptrdiff_t{max_failures_per_user}) {
    records_.erase(std::ranges::find_if(records_, is_own));
  } else if (records_.size() >= max_failures) {
    records_.pop_front();
  }
  records_.push_back(std::move(record));
}

void FailureLog::rewrite() {
  std::string content;
  for (const FailureRecord& record : records_) content += failure_line(record);
  lines_ = records_.size();
  if (const auto done = replace_file(file_, content); !done) {
    log_warning("`vrampool why` will not survive a restart: {}", done.error().message);
  }
}

}  // namespace vrampool
