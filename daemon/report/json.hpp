// The JSON that the daemon writes. metrics/schema.hpp lists the fields.
#pragma once

#include <deque>
#include <optional>

#include "metrics/failure_record.hpp"
#include "metrics/job_record.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

std::string status_json(const Snapshot& snapshot);
std::string history_json(const HistoryReport& report);
// Those of the jobs that go by `job`, or all if it is empty.
std::string failures_json(const std::deque<FailureRecord>& records, const std::string& job);

// A line of the failure log's file, with its newline.
std::string failure_line(const FailureRecord& record);
std::optional<FailureRecord> parse_failure_line(std::string_view line);

}  // namespace vrampool
