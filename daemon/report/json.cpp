#include "daemon/report/json.hpp"

#include <nlohmann/json.hpp>

#include "base/format.hpp"
#include "base/ids.hpp"

namespace vrampool {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FailureRecord, time, job, user, uid, pid, command, origin, uuid,
                                   cause, message)

namespace {

constexpr int failure_log_version = 1;

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json json_of(const Usage& usage) {
  Json json;
  json["held_bytes"] = usage.held.count();
  json["live_bytes"] = usage.live.count();
  json["rounding_bytes"] = usage.rounding.count();
  json["trapped_bytes"] = usage.trapped().count();
  json["idle_bytes"] = usage.idle.count();
  json["fragmentation_ratio"] = usage.fragmentation();
  return json;
}

Json json_of(const DeviceSnapshot& device) {
  Json json = json_of(device.usage);
  json["uuid"] = device.uuid;
  json["name"] = device.name;
  json["total_bytes"] = device.total.count();
  json["outside_bytes"] = device.outside.count();
  json["capacity_bytes"] = device.capacity.count();
  json["named_bytes"] = device.named.count();
  json["reserved_bytes"] = device.reserved.count();
  json["free_bytes"] = device.free.count();
  json["health"] = health_names[number(device.health)];
  json["trouble"] = device.trouble;
  json["waiting_requests"] = device.waiting_requests;
  return json;
}

Json json_of(const JobOnDeviceSnapshot& on_device) {
  Json json = json_of(on_device.usage);
  json["uuid"] = on_device.uuid;
  json["ceiling_bytes"] = on_device.ceiling.count();
  json["guarantee_bytes"] = on_device.guarantee.count();
  json["claim_bytes"] = on_device.claim.count();
  json["reclaimed_bytes"] = on_device.activity.reclaimed.count();
  json["waits"] = on_device.activity.waits;
  json["turns"] = on_device.activity.turns;
  return json;
}

Json json_of(const ClientSnapshot& client) {
  Json json;
  json["pid"] = client.pid;
  json["command"] = client.command;
  json["origin"] = client.origin;
  json["connected"] = client.connected;
  json["ignores_reclaim"] = client.ignores_reclaim;
  return json;
}

Json json_of(const SegmentSnapshot& segment) {
  Json json;
  json["name"] = segment.name;
  json["user"] = segment.user;
  json["uid"] = segment.uid;
  json["gid"] = segment.gid;
  json["mode"] = text("{:04o}", segment.mode);
  json["state"] = segment_state_names[number(segment.state)];
  json["placement"] = segment.placement;
  json["dtype"] = segment.dtype;
  json["shape"] = segment.shape;
  json["size_bytes"] = segment.size.count();
  json["max_size_bytes"] = segment.max_size.count();
  json["address"] = segment.address;
  json["keep_seconds"] = segment.keep ? Json(to_seconds(*segment.keep)) : Json();
  json["clients"] = segment.clients;
  json["waiters"] = segment.waiters;
  json["filler_pid"] = segment.filler_pid;
  json["pinned_bytes"] = segment.pinned.count();
  Json& devices = json["devices"] = Json::array();
  for (const auto& [uuid, held] : segment.held) {
    devices.push_back({{"uuid", uuid}, {"held_bytes", held.count()}});
  }
  return json;
}

Json json_of(const JobSnapshot& job);

template <class Item>
Json json_of(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(json_of(item));
  return list;
}

Json json_of(const JobSnapshot& job) {
  Usage usage;
  for (const JobOnDeviceSnapshot& on_device : job.devices) usage += on_device.usage;
  Json json = json_of(usage);
  json["name"] = job.name;
  json["user"] = job.user;
  json["uid"] = job.uid;
  json["options"] = job.options;
  json["priority"] = job.priority;
  json["state"] = job_state_names[number(job.state)];
  json["blocker"] = job.blocker;
  json["blocked_seconds"] = to_seconds(job.blocked_for);
  json["inactive_seconds"] = to_seconds(job.inactive_for);
  json["steps"] = job.steps;
  json["clients"] = json_of(job.clients);
  json["devices"] = json_of(job.devices);
  return json;
}

}  // namespace

std::string status_json(const Snapshot& snapshot) {
  Json json;
  json["version"] = snapshot.version;
  json["backend"] = snapshot.backend;
  json["metrics_address"] = snapshot.metrics_address;
  json["uptime_seconds"] = to_seconds(snapshot.uptime);
  json["devices"] = json_of(snapshot.devices);
  json["jobs"] = json_of(snapshot.jobs);
  json["segments"] = json_of(snapshot.segments);
  return dump(json);
}

std::string failures_json(const std::deque<FailureRecord>& records, const std::string& job) {
  Json json;
  Json& list = json["failures"] = Json::array();
  for (const FailureRecord& record : records) {
    if (job.empty() || record.job == job) list.push_back(record);
  }
  return dump(json);
}

std::string failure_line(const FailureRecord& record) {
  Json json = record;
  json["version"] = failure_log_version;
  return dump(json) + "\n";
}

std::optional<FailureRecord> parse_failure_line(std::string_view line) {
  try {
    const Json json = Json::parse(line);
    // The library would cast a number of any size.
    for (const char* key : {"time", "uid", "pid"}) {
      if (!json.at(key).is_number_integer()) return std::nullopt;
    }
    // Later versions only add fields.
    return json.get<FailureRecord>();
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace vrampool
