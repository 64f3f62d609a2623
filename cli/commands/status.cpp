#include "cli/commands/status.hpp"

#include <algorithm>

#include "base/array.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

constexpr auto right = Table::Align::right;
// A job that has done nothing for this long is worth a remark.
constexpr Duration long_inactive = 10min;

// An empty cell, so that a column of zeros is left out.
std::string unless_zero(Bytes size) { return size ? to_text(size) : ""; }
std::string unless_zero(int64_t count) { return count != 0 ? std::to_string(count) : ""; }

std::string usage_bar(const DeviceSnapshot& device) {
  const auto fraction = [&](Bytes part) {
    return static_cast<double>(part.count()) /
           static_cast<double>(std::max(device.capacity, 1_B).count());
  };
  return bar(20, fraction(device.usage.live + device.named),
             fraction(device.usage.held - device.usage.live));
}

std::string device_table(const Snapshot& pool) {
  Table table{{{"DEVICE"},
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
    table.add_row({short_uuid(device.uuid), device.name, usage_bar(device),
                   to_text(device.capacity), to_text(device.usage.held), to_text(device.usage.live),
                   fragmentation(device.usage), unless_zero(device.named),
                   unless_zero(device.reserved), to_text(device.free),
                   unless_zero(device.outside)});
  }
  return table.render();
}

std::string option_of(const JobSnapshot& job, const std::string& key) {
  const auto option = job.options.find(key);
  return option == job.options.end() || lowercase(option->second) == "none" ? "" : option->second;
}

// The newest client's, since the first is often `vrampool run`.
std::string pids(const JobSnapshot& job) {
  if (job.clients.empty()) return "";
  const size_t others = job.clients.size() - 1;
  return unless_zero(job.clients.back().pid) + (others > 0 ? text(" +{}", others) : "");
}

std::string job_table(const Snapshot& pool) {
  Table table{{{"JOB"},
               {"USER"},
               {"PID"},
               {"DEVICE"},
               {"STATE"},
               {"HELD", right},
               {"LIVE", right},
               {"IDLE", right},
               {"FRAG", right},
               {"LIMIT", right},
               {"GUARANTEE", right},
               {"PEAK", right},
               {"PRIORITY", right},
               {"STEPS", right}}};
  for (const JobSnapshot& job : pool.jobs) {
    for (const JobOnDeviceSnapshot& on_device :
         job.devices.empty() ? std::vector{JobOnDeviceSnapshot{}} : job.devices) {
      const std::string limit = option_of(job, "limit");
      table.add_row({job.name, job.user, pids(job),
                     pool.devices.size() > 1 ? short_uuid(on_device.uuid) : "",
                     on_device.claim && job.state == JobState::running ? "in turn" : job.state.name,
                     to_text(on_device.usage.held), to_text(on_device.usage.live),
                     to_text(on_device.usage.idle), fragmentation(on_device.usage),
                     limit.empty() || on_device.uuid.empty() ? limit : to_text(on_device.ceiling),
                     unless_zero(on_device.guarantee), option_of(job, "peak"),
                     unless_zero(job.priority), unless_zero(static_cast<int64_t>(job.steps))});
    }
  }
  return table.render();
}

// What an operator should look at.
std::string remarks(const Snapshot& pool) {
  std::string lines;
  const auto add = [&](const std::string& line) { lines += printable(line, 1000) + '\n'; };
  for (const DeviceSnapshot& device : pool.devices) {
    if (device.health == Health::ok) continue;
    add(text("{} is {}: {}", device.uuid, device.health, device.trouble));
  }
  for (const JobSnapshot& job : pool.jobs) {
    const Bytes held = job.usage().held;
    if (!job.blocker.empty()) {
      add(text("{}, {} for {}: {}", job.name, job.state, job.blocked_for, job.blocker));
    } else if (held && job.inactive_for >= long_inactive) {
      add(text("{} holds {}, and has allocated nothing for {}.", job.name, held, job.inactive_for));
    }
    for (const ClientSnapshot& client : job.clients) {
      if (client.ignores_reclaim) {
        add(text("{}: process {} does not give idle memory back. It may be stopped.", job.name,
                 client.pid));
      } else if (!client.connected) {
        add(text("{}: process {} is not connected, and keeps its memory until it ends.", job.name,
                 client.pid));
      }
    }
  }
  return lines.empty() ? lines : '\n' + lines;
}

std::string render_status(const Snapshot& pool) {
  std::string heading =
      text("vrampoold {}, {} backend, up {}", pool.version, pool.backend, pool.uptime);
  if (!pool.metrics_address.empty()) heading += text(", http://{}/metrics", pool.metrics_address);
  return text(
      "{}\n\n{}\n{}{}{}", printable(heading), device_table(pool),
      pool.jobs.empty() ? "No jobs. Start one with `vrampool run -- COMMAND`.\n" : job_table(pool),
      pool.segments.empty() ? "" : '\n' + segment_table(pool), remarks(pool));
}

}  // namespace

std::string fragmentation(const Usage& usage) {
  return text("{:.1f}%", usage.fragmentation() * 100);
}

std::string short_uuid(const std::string& uuid) { return uuid.substr(0, 12); }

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
               {"WAITERS", right},
               {"KEEP", right}}};
  for (const SegmentSnapshot& segment : pool.segments) {
    Bytes held;
    for (const auto& [uuid, on_device] : segment.held) held += on_device;
    const size_t count = segment.held.size();
    const std::string devices = count > 1    ? text("{} on {}", segment.placement, count)
                                : count == 1 ? short_uuid(segment.held.begin()->first)
                                             : "";
    const bool known = segment.state == SegmentState::published || !segment.shape.empty();
    table.add_row({segment.name, segment.user, text("{:04o}", segment.mode),
                   segment.filler_pid != 0 ? text("{} (pid {})", segment.state, segment.filler_pid)
                                           : segment.state.name,
                   known ? text("{} {}", segment.dtype, shape_text(segment.shape)) : "",
                   pool.devices.size() > 1 ? devices : "", to_text(segment.size),
                   segment.max_size > segment.size ? to_text(segment.max_size) : "", to_text(held),
                   unless_zero(segment.pinned), std::to_string(segment.clients),
                   unless_zero(static_cast<int64_t>(segment.waiters)),
                   !segment.keep        ? "forever"
                   : *segment.keep > 0s ? to_text(*segment.keep)
                                        : ""});
  }
  return table.render();
}

Result<> status(const StatusOptions& options) {
  TRY_VALUE(json, fetch_json(wire::GetStatusT{}));
  if (options.json) return print(json);
  TRY_VALUE(pool, parse_status(json));
  return print(render_status(pool));
}

}  // namespace vrampool::cli
