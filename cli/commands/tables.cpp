#include "cli/commands/tables.hpp"

#include <set>

#include <algorithm>

#include "base/array.hpp"
#include "base/text.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

constexpr auto right = Table::Align::right;
constexpr size_t most_queued_shown = 40;
constexpr size_t most_pids_shown = 3;

std::string usage_bar(const DeviceSnapshot& device) {
  const auto fraction = [&](Bytes part) {
    return static_cast<double>(part.count()) /
           static_cast<double>(std::max(device.capacity, 1_B).count());
  };
  return bar(20, fraction(device.usage.live + device.named),
             fraction(device.usage.held - device.usage.live));
}

std::string option_of(const JobSnapshot& job, const std::string& key) {
  const auto option = job.options.find(key);
  return option == job.options.end() || lowercase(option->second) == "none" ? "" : option->second;
}

// The newest client's. `vrampool run` and its command are two clients with one pid.
std::string pids(const JobSnapshot& job) {
  if (job.clients.empty()) return "";
  std::set<pid_t> known;
  for (const ClientSnapshot& client : job.clients) known.insert(client.pid);
  const size_t others = (known.contains(0) ? job.clients.size() : known.size()) - 1;
  return unless_zero(job.clients.back().pid) + (others > 0 ? text(" +{}", others) : "");
}

std::string pids(const SegmentSnapshot& segment) {
  std::string list;
  for (size_t i = 0; i < std::min(segment.holders.size(), most_pids_shown); ++i) {
    list += text("{}{}", i == 0 ? "" : ",", segment.holders[i].pid);
  }
  return segment.holders.size() > most_pids_shown ? list + ",..." : list;
}

std::string index_of(const Snapshot& pool, const std::string& uuid) {
  const auto device = std::ranges::find(pool.devices, uuid, &DeviceSnapshot::uuid);
  return device != pool.devices.end() && device->index ? std::to_string(*device->index) : "";
}

std::string short_label(const Snapshot& pool, const std::string& uuid) {
  return std::string{trim(index_of(pool, uuid) + ' ' + short_uuid(uuid))};
}

}  // namespace

std::string unless_zero(Bytes size) { return size ? to_text(size) : ""; }
std::string unless_zero(int64_t count) { return count != 0 ? std::to_string(count) : ""; }

std::string fragmentation(const Usage& usage) {
  return text("{:.1f}%", usage.fragmentation() * 100);
}

std::string short_uuid(const std::string& uuid) { return uuid.substr(0, 12); }

std::string need_of(const QueuedSnapshot& queued) {
  if (queued.need) return text("{} x {}", queued.gpus, *queued.need);
  return text("{} whole GPU{}", queued.gpus, queued.gpus == 1 ? "" : "s");
}

std::string device_table(const Snapshot& pool) {
  Table table{{{"GPU", right},
               {"DEVICE"},
               {"NAME"},
               {"# LIVE  = HELD"},
               {"CAPACITY", right},
               {"HELD", right},
               {"LIVE", right},
               {"FRAG", right},
               {"NAMED", right},
               {"RESERVED", right},
               {"FREE", right},
               {"OUTSIDE", right}}};
  for (const DeviceSnapshot& device : pool.devices) {
    table.add_row({index_of(pool, device.uuid), short_uuid(device.uuid), device.name,
                   usage_bar(device), to_text(device.capacity), to_text(device.usage.held),
                   to_text(device.usage.live), fragmentation(device.usage),
                   unless_zero(device.named), unless_zero(device.reserved), to_text(device.free),
                   unless_zero(device.outside)});
  }
  return table.render();
}

std::string job_table(const Snapshot& pool) {
  if (pool.jobs.empty()) return "";
  Table table{{{"JOB"},
               {"USER"},
               {"PID"},
               {"GPU", right},
               {"DEVICE"},
               {"STATE"},
               {"HELD", right},
               {"LIVE", right},
               {"IDLE", right},
               {"FRAG", right},
               {"COUNTED", right},
               {"MANAGED", right},
               {"PAUSED", right},
               {"SEAT", right},
               {"LIMIT", right},
               {"GUARANTEE", right},
               {"PEAK", right},
               {"PRIORITY", right},
               {"STEPS", right}}};
  for (const JobSnapshot& job : pool.jobs) {
    for (const JobOnDeviceSnapshot& on_device :
         job.devices.empty() ? std::vector{JobOnDeviceSnapshot{}} : job.devices) {
      const std::string limit = option_of(job, "limit");
      table.add_row(
          {job.name, job.user, pids(job),
           pool.devices.size() > 1 ? index_of(pool, on_device.uuid) : "",
           pool.devices.size() > 1 ? short_uuid(on_device.uuid) : "",
           on_device.claim && job.state == JobState::running ? "in turn" : job.state.name,
           to_text(on_device.usage.held), to_text(on_device.usage.live),
           to_text(on_device.usage.idle), fragmentation(on_device.usage),
           unless_zero(on_device.counted), unless_zero(on_device.managed),
           unless_zero(on_device.uuid.empty() || on_device.uuid == job.devices.front().uuid
                           ? job.paused
                           : 0_B),
           unless_zero(on_device.seat),
           limit.empty() || on_device.uuid.empty() ? limit : to_text(on_device.ceiling),
           unless_zero(on_device.guarantee), option_of(job, "peak"), unless_zero(job.priority),
           unless_zero(static_cast<int64_t>(job.steps))});
    }
  }
  return table.render();
}

std::string process_table(const Snapshot& pool) {
  if (pool.jobs.empty()) return "";
  Table table{{{"PID", right}, {"JOB"}, {"HELD", right}, {"ORIGIN"}, {"COMMAND"}}};
  for (const JobSnapshot& job : pool.jobs) {
    for (const ClientSnapshot& client : job.clients) {
      table.add_row(
          {unless_zero(client.pid), job.name, to_text(client.held), client.origin, client.command});
    }
  }
  return table.render();
}

std::string outsider_table(const Snapshot& pool) {
  Table table{
      {{"OUTSIDE THE POOL"}, {"USER"}, {"PID"}, {"GPU", right}, {"DEVICE"}, {"USED", right}}};
  bool any = false;
  for (const DeviceSnapshot& device : pool.devices) {
    for (const OutsiderSnapshot& each : device.outsiders) {
      table.add_row({each.name.empty() ? "?" : each.name, each.user, std::to_string(each.pid),
                     index_of(pool, device.uuid), short_uuid(device.uuid),
                     unless_zero(each.bytes)});
      any = true;
    }
  }
  return any ? table.render() : "";
}

std::string segment_table(const Snapshot& pool) {
  if (pool.segments.empty()) return "";
  Table table{{{"SEGMENT"},
               {"USER"},
               {"MODE"},
               {"STATE"},
               {"ARRAY"},
               {"DEVICES"},
               {"SIZE", right},
               {"MAX", right},
               {"HELD", right},
               {"IN HOST", right},
               {"CLIENTS", right},
               {"PIDS"},
               {"WAITERS", right},
               {"KEEP", right}}};
  for (const SegmentSnapshot& segment : pool.segments) {
    Bytes held;
    for (const auto& [uuid, on_device] : segment.held) held += on_device;
    const size_t count = segment.held.size();
    const std::string devices = count > 1    ? text("{} on {}", segment.placement, count)
                                : count == 1 ? short_label(pool, segment.held.begin()->first)
                                             : "";
    const bool known = segment.state == SegmentState::published || !segment.shape.empty();
    table.add_row({segment.name, segment.user, text("{:04o}", segment.mode),
                   segment.filler_pid != 0 ? text("{} (pid {})", segment.state, segment.filler_pid)
                   : segment.is_cached()   ? "cached"
                                           : segment.state.name,
                   known ? text("{} {}", segment.dtype, shape_text(segment.shape)) : "",
                   pool.devices.size() > 1 ? devices : "", to_text(segment.size),
                   segment.max_size > segment.size ? to_text(segment.max_size) : "", to_text(held),
                   unless_zero(segment.pinned), std::to_string(segment.clients), pids(segment),
                   unless_zero(static_cast<int64_t>(segment.waiters)),
                   !segment.keep        ? "forever"
                   : *segment.keep > 0s ? to_text(*segment.keep)
                                        : ""});
  }
  return table.render();
}

std::string queue_table(const Snapshot& pool, const std::string& job) {
  Table table{{{"QUEUE", right},
               {"JOB"},
               {"USER"},
               {"PID"},
               {"NEEDS"},
               {"PRIORITY", right},
               {"WAITED", right},
               {"FOR"}}};
  size_t count = 0;
  for (size_t place = 0; place < pool.queue.size(); ++place) {
    const QueuedSnapshot& each = pool.queue[place];
    if ((!job.empty() && !goes_by(each.name, job)) || ++count > most_queued_shown) continue;
    table.add_row({std::to_string(place + 1), each.name, each.user, unless_zero(each.pid),
                   need_of(each), unless_zero(each.priority), to_text(each.queued_for),
                   each.reason.name});
  }
  if (count <= most_queued_shown) return count != 0 ? table.render() : "";
  return text("{}And {} more, which `top` and `status --json` list.\n", table.render(),
              count - most_queued_shown);
}

}  // namespace vrampool::cli
