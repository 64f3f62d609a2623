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

std::string usage_bar(const DeviceStatus& device) {
  const auto fraction = [&](Bytes part) {
    return static_cast<double>(part.count()) /
           static_cast<double>(std::max(device.capacity_bytes, 1_B).count());
  };
  return bar(20, fraction(device.live_bytes + device.named_bytes),
             fraction(device.held_bytes - device.live_bytes));
}

std::string device_table(const PoolStatus& pool) {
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
  for (const DeviceStatus& device : pool.devices) {
    table.add_row({short_uuid(device.uuid), device.name, usage_bar(device),
                   to_text(device.capacity_bytes), to_text(device.held_bytes),
                   to_text(device.live_bytes), fragmentation(device),
                   unless_zero(device.named_bytes), unless_zero(device.reserved_bytes),
                   to_text(device.free_bytes), unless_zero(device.outside_bytes)});
  }
  return table.render();
}

std::string option_of(const JobStatus& job, const std::string& key) {
  const auto option = job.options.find(key);
  return option == job.options.end() || lowercase(option->second) == "none" ? "" : option->second;
}

// The newest client's, since the first is often `vrampool run`.
std::string pids(const JobStatus& job) {
  if (job.clients.empty()) return "";
  const size_t others = job.clients.size() - 1;
  return unless_zero(job.clients.back().pid) + (others > 0 ? text(" +{}", others) : "");
}

std::string job_table(const PoolStatus& pool) {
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
  for (const JobStatus& job : pool.jobs) {
    for (const JobOnDeviceStatus& on_device :
         job.devices.empty() ? std::vector{JobOnDeviceStatus{}} : job.devices) {
      const std::string limit = option_of(job, "limit");
      table.add_row(
          {job.name, job.user, pids(job), pool.devices.size() > 1 ? short_uuid(on_device.uuid) : "",
           on_device.claim_bytes && job.state == "running" ? "in turn" : job.state,
           to_text(on_device.held_bytes), to_text(on_device.live_bytes),
           to_text(on_device.idle_bytes), fragmentation(on_device),
           limit.empty() || on_device.uuid.empty() ? limit : to_text(on_device.ceiling_bytes),
           unless_zero(on_device.guarantee_bytes), option_of(job, "peak"),
           unless_zero(job.priority), unless_zero(static_cast<int64_t>(job.steps))});
    }
  }
  return table.render();
}

// What an operator should look at.
std::string remarks(const PoolStatus& pool) {
  std::string lines;
  const auto add = [&](const std::string& line) { lines += printable(line, 1000) + '\n'; };
  for (const DeviceStatus& device : pool.devices) {
    if (device.health == "ok") continue;
    add(text("{} is {}: {}", device.uuid, device.health, device.trouble));
  }
  for (const JobStatus& job : pool.jobs) {
    const Duration inactive = duration_of(job.inactive_seconds);
    if (!job.blocker.empty()) {
      add(text("{}, {} for {}: {}", job.name, job.state, duration_of(job.blocked_seconds),
               job.blocker));
    } else if (job.held_bytes && inactive >= long_inactive) {
      add(text("{} holds {}, and has allocated nothing for {}.", job.name, job.held_bytes,
               inactive));
    }
    for (const ClientStatus& client : job.clients) {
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

}  // namespace

Duration duration_of(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>{seconds});
}

std::string fragmentation(const UsageStatus& usage) {
  return text("{:.1f}%", usage.fragmentation_ratio * 100);
}

std::string short_uuid(const std::string& uuid) { return uuid.substr(0, 12); }

std::string segment_table(const PoolStatus& pool) {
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
  for (const SegmentStatus& segment : pool.segments) {
    Bytes held;
    for (const SegmentOnDeviceStatus& on_device : segment.devices) held += on_device.held_bytes;
    const size_t count = segment.devices.size();
    const std::string devices = count > 1    ? text("{} on {}", segment.placement, count)
                                : count == 1 ? short_uuid(segment.devices[0].uuid)
                                             : "";
    const bool known = segment.state == "published" || !segment.shape.empty();
    table.add_row(
        {segment.name, segment.user, segment.mode,
         segment.filler_pid != 0 ? text("{} (pid {})", segment.state, segment.filler_pid)
                                 : segment.state,
         known ? text("{} {}", segment.dtype, shape_text(segment.shape)) : "",
         pool.devices.size() > 1 ? devices : "", to_text(segment.size_bytes),
         segment.max_size_bytes > segment.size_bytes ? to_text(segment.max_size_bytes) : "",
         to_text(held), unless_zero(segment.pinned_bytes), std::to_string(segment.clients),
         unless_zero(static_cast<int64_t>(segment.waiters)),
         !segment.keep_seconds       ? "forever"
         : *segment.keep_seconds > 0 ? to_text(duration_of(*segment.keep_seconds))
                                     : ""});
  }
  return table.render();
}

std::string render_status(const PoolStatus& pool) {
  std::string heading = text("vrampoold {}, {} backend, up {}", pool.version, pool.backend,
                             duration_of(pool.uptime_seconds));
  if (!pool.metrics_address.empty()) heading += text(", http://{}/metrics", pool.metrics_address);
  return text(
      "{}\n\n{}\n{}{}{}", printable(heading), device_table(pool),
      pool.jobs.empty() ? "No jobs. Start one with `vrampool run -- COMMAND`.\n" : job_table(pool),
      pool.segments.empty() ? "" : '\n' + segment_table(pool), remarks(pool));
}

Result<> status(const StatusOptions& options) {
  TRY_VALUE(json, fetch_json(wire::GetStatusT{}));
  if (options.json) return print(json);
  TRY_VALUE(pool, parse_status(json));
  return print(render_status(pool));
}

}  // namespace vrampool::cli
