// This is the only file that includes nlohmann/json, which is slow to compile.
#include "cli/formats/documents.hpp"

#include <nlohmann/json.hpp>

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void from_json(const json& from, std::optional<T>& value) {
    if (!from.is_null()) value = from.get<T>();
  }
};

namespace vrampool {

static void from_json(const nlohmann::json& json, Bytes& size) {
  size = Bytes{json.get<uint64_t>()};
}

namespace cli {

#define READS(Type, ...)                                                                \
  static void from_json(const nlohmann::json& nlohmann_json_j, Type& nlohmann_json_t) { \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, __VA_ARGS__))          \
  }
#define USAGE held_bytes, live_bytes, rounding_bytes, trapped_bytes, idle_bytes, fragmentation_ratio

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
READS(DeviceStatus, uuid, name, total_bytes, outside_bytes, capacity_bytes, USAGE, named_bytes,
      reserved_bytes, free_bytes, health, trouble, waiting_requests)
READS(JobOnDeviceStatus, uuid, USAGE, ceiling_bytes, guarantee_bytes, claim_bytes, reclaimed_bytes,
      waits, turns)
READS(ClientStatus, pid, command, origin, connected, ignores_reclaim)
READS(JobStatus, name, user, uid, options, priority, state, blocker, blocked_seconds,
      inactive_seconds, steps, USAGE, clients, devices)
READS(SegmentOnDeviceStatus, uuid, held_bytes)
READS(SegmentStatus, name, user, mode, state, placement, dtype, shape, size_bytes, max_size_bytes,
      pinned_bytes, keep_seconds, clients, waiters, filler_pid, devices)
READS(PoolStatus, version, backend, metrics_address, uptime_seconds, devices, jobs, segments)
READS(FailureRecord, time, job, user, pid, command, origin, uuid, cause, message)
// NOLINTEND(bugprone-macro-parentheses)

namespace {

template <class Document>
Result<Document> parse(const std::string& json, const char* pointer) try {
  return nlohmann::json::parse(json).at(nlohmann::json::json_pointer{pointer}).get<Document>();
} catch (const nlohmann::json::exception& failure) {
  return error(Status::protocol,
               "The daemon's answer cannot be read: {}. Use the vrampool of the daemon's release.",
               failure.what());
}

}  // namespace

Result<PoolStatus> parse_status(const std::string& json) { return parse<PoolStatus>(json, ""); }

Result<std::vector<FailureRecord>> parse_failures(const std::string& json) {
  return parse<std::vector<FailureRecord>>(json, "/failures");
}

std::string segments_json(const std::string& status) {
  return nlohmann::json{{"segments", nlohmann::json::parse(status).at("segments")}}.dump() + '\n';
}

std::string to_json(const ReplayReport& report) {
  const nlohmann::json json{{"job", report.job},
                            {"backend", report.backend},
                            {"events", report.events},
                            {"steps", report.steps},
                            {"seconds", report.seconds},
                            {"ns_per_event", report.ns_per_event},
                            {"peak_live_bytes", report.peak_live_bytes.count()},
                            {"peak_held_bytes", report.peak_held_bytes.count()},
                            {"chunks_mapped", report.chunks_mapped},
                            {"chunks_unmapped", report.chunks_unmapped},
                            {"verified", report.verified}};
  return json.dump() + '\n';
}

}  // namespace cli
}  // namespace vrampool
