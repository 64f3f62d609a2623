// The JSON that the commands read and write.
#pragma once

#include "base/result.hpp"
#include "metrics/failure_record.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool::cli {

// What metrics/schema.hpp does not list keeps its default.
Result<Snapshot> parse_status(const std::string& json);
Result<std::vector<FailureRecord>> parse_failures(const std::string& json);
// The part of a status that lists the segments. parse_status() has accepted it.
std::string segments_json(const std::string& status);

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
