// The JSON that the commands read and write, as plain structs. Members have the keys' names.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/result.hpp"

namespace vrampool::cli {

struct UsageStatus {
  Bytes held_bytes;
  Bytes live_bytes;
  Bytes rounding_bytes;
  Bytes trapped_bytes;
  Bytes idle_bytes;
  double fragmentation_ratio = 0;
};

struct DeviceStatus : UsageStatus {
  std::string uuid;
  std::string name;
  Bytes total_bytes;
  Bytes outside_bytes;
  Bytes capacity_bytes;
  Bytes named_bytes;
  Bytes reserved_bytes;
  Bytes free_bytes;
  std::string health;
  std::string trouble;
  uint64_t waiting_requests = 0;
};

// A job on one device.
struct JobOnDeviceStatus : UsageStatus {
  std::string uuid;
  Bytes ceiling_bytes;
  Bytes guarantee_bytes;
  Bytes claim_bytes;
  Bytes reclaimed_bytes;
  uint64_t waits = 0;
  uint64_t turns = 0;
};

struct ClientStatus {
  int pid = 0;
  std::string command;
  std::string origin;
  bool connected = false;
  bool ignores_reclaim = false;
};

struct JobStatus : UsageStatus {
  std::string name;
  std::string user;
  uint32_t uid = 0;
  std::map<std::string, std::string> options;
  int priority = 0;
  std::string state;
  std::string blocker;
  double blocked_seconds = 0;
  double inactive_seconds = 0;
  uint64_t steps = 0;
  std::vector<ClientStatus> clients;
  std::vector<JobOnDeviceStatus> devices;
};

struct SegmentOnDeviceStatus {
  std::string uuid;
  Bytes held_bytes;
};

struct SegmentStatus {
  std::string name;
  std::string user;
  std::string mode;
  std::string state;
  std::string placement;
  std::string dtype;
  std::vector<uint64_t> shape;
  Bytes size_bytes;
  Bytes max_size_bytes;
  Bytes pinned_bytes;
  std::optional<double> keep_seconds;
  uint64_t clients = 0;
  uint64_t waiters = 0;
  int filler_pid = 0;
  std::vector<SegmentOnDeviceStatus> devices;
};

struct PoolStatus {
  std::string version;
  std::string backend;
  std::string metrics_address;
  double uptime_seconds = 0;
  std::vector<DeviceStatus> devices;
  std::vector<JobStatus> jobs;
  std::vector<SegmentStatus> segments;
};

struct FailureRecord {
  double time = 0;
  std::string job;
  std::string user;
  int pid = 0;
  std::string command;
  std::string origin;
  std::string uuid;
  std::string cause;
  std::string message;
};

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

Result<PoolStatus> parse_status(const std::string& json);
Result<std::vector<FailureRecord>> parse_failures(const std::string& json);
// The part of a status that lists the segments. parse_status() has accepted it.
std::string segments_json(const std::string& status);
std::string to_json(const ReplayReport& report);

}  // namespace vrampool::cli
