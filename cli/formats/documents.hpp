// The JSON that the commands read and write.
#pragma once

#include "base/result.hpp"
#include "metrics/failure_record.hpp"
#include "metrics/job_record.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool::cli {

// What metrics/schema.hpp does not list keeps its default.
Result<Snapshot> parse_status(const std::string& json);
Result<std::vector<FailureRecord>> parse_failures(const std::string& json);
Result<HistoryReport> parse_history(const std::string& json);
// These take a status that parse_status() has accepted. The part that lists the segments:
std::string segments_json(const std::string& status);
// The whole, with only the jobs that go by this name, running or queued:
std::string narrow_status(const std::string& status, const std::string& job);

struct ReplayReport {
  std::string job;
  std::string backend;
  uint64_t events = 0;
  uint64_t steps = 0;
  double seconds = 0;
  double ns_per_event = 0;
  Bytes peak_live_bytes;
  Bytes peak_held_bytes;
  uint64_t chunks_mapped = 0;
  uint64_t chunks_unmapped = 0;
  bool verified = false;
};
std::string to_json(const ReplayReport& report);

}  // namespace vrampool::cli
