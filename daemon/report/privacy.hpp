// What of a process is for its user and the administrators alone. A command line can hold a token.
#pragma once

#include <deque>

#include "daemon/report/failure_log.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

struct Viewer {
  uid_t uid = 0;
  bool is_administrator = false;
};

// With other users' command lines and origins empty.
Snapshot shown_to(const Viewer& viewer, Snapshot snapshot);
std::deque<FailureRecord> shown_to(const Viewer& viewer, std::deque<FailureRecord> records);

// What a job with no name is called after, for everyone to see. A `program` that reads like a piece
// of a command line, as a process's own title can, is not used.
std::string public_name_of(const std::string& program);

}  // namespace vrampool
