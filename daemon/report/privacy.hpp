// What of a process is for its user and the administrators alone. A command line can hold a token.
#pragma once

#include <deque>

#include "daemon/report/failure_log.hpp"
#include "metrics/job_record.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

struct Viewer {
  uid_t uid = 0;
  bool is_administrator = false;
};

// With other users' command lines and origins empty.
Snapshot shown_to(const Viewer& viewer, Snapshot snapshot);
HistoryReport shown_to(const Viewer& viewer, HistoryReport report);
std::deque<FailureRecord> shown_to(const Viewer& viewer, std::deque<FailureRecord> records);

}  // namespace vrampool
