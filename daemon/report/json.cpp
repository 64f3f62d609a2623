#include "daemon/report/json.hpp"

#include "base/text.hpp"
#include "metrics/schema.hpp"

namespace vrampool {
namespace {

constexpr int failure_log_version = 1;

}  // namespace

std::string status_json(const Snapshot& snapshot) { return to_line(Plain::write(snapshot)); }

std::string history_json(const HistoryReport& report) { return to_line(Plain::write(report)); }

std::string failures_json(const std::deque<FailureRecord>& records, const std::string& job) {
  Json json;
  Json& list = json["failures"] = Json::array();
  for (const FailureRecord& record : records) {
    if (job.empty() || goes_by(record.job, job)) list.push_back(Plain::write(record));
  }
  return to_line(json);
}

std::string failure_line(const FailureRecord& record) {
  Json json = Plain::write(record);
  json["version"] = failure_log_version;
  return to_line(json) + "\n";
}

std::optional<FailureRecord> parse_failure_line(std::string_view line) try {
  const Json json = Json::parse(line);
  // The library would cast a number of any size.
  for (const char* key : {"time", "uid", "pid"}) {
    if (!json.at(key).is_number_integer()) return std::nullopt;
  }
  // Later versions only add fields.
  FailureRecord record;
  for (const char* key : {"job", "user", "command", "origin", "uuid", "cause", "message"}) {
    if (!json.contains(key)) return std::nullopt;
  }
  Plain::read(json, record);
  return record;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace vrampool
