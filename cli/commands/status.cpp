#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/commands/tables.hpp"
#include "cli/terminal/spelling.hpp"
#include "cli/terminal/terminal.hpp"
#include "metrics/phrases.hpp"

namespace vrampool::cli {
namespace {

std::string line(const std::string& remark) { return printable(remark, 1000) + '\n'; }

// With an empty line between each two.
std::string paragraphs(std::initializer_list<std::string> parts) {
  std::string whole;
  for (const std::string& part : parts) whole += (whole.empty() || part.empty() ? "" : "\n") + part;
  return whole;
}

std::string on_unused_guarantee(const JobSnapshot& job, const Snapshot& pool) {
  std::string gpus;
  Bytes sum;
  size_t in_use = 0;
  for (const JobOnDeviceSnapshot& there : job.devices) {
    const auto device = std::ranges::find(pool.devices, there.uuid, &DeviceSnapshot::uuid);
    in_use += there.unused_guarantee ? 0 : 1;
    if (!there.unused_guarantee || device == pool.devices.end()) continue;
    gpus += (gpus.empty() ? "" : ", ") +
            (device->index ? std::to_string(*device->index) : short_uuid(there.uuid));
    sum += there.guarantee;
  }
  if (!sum) return "";
  return line(text("{} keeps {} from others with a guarantee that it has never used, on GPU {}. {}",
                   job.name, sum, gpus,
                   in_use != 0 ? text("Next time start it with `run --gpus {}`.", in_use)
                               : "`vrampool set` can take that away."));
}

// What an operator should look at.
std::string remarks_on_jobs(const Snapshot& pool) {
  std::string lines;
  for (const JobSnapshot& job : pool.jobs) {
    const Bytes held = job.usage().held;
    if (!job.blocker.empty()) {
      lines += line(text("{}, {} for {}: {}", job.name, job.state,
                         std::max(job.blocked_for, job.asleep_for), job.blocker));
    } else if (held && job.inactive_for >= long_inactive) {
      lines += line(
          text("{} holds {}, and has allocated nothing for {}.", job.name, held, job.inactive_for));
    }
    lines += on_unused_guarantee(job, pool);
    for (const ClientSnapshot& client : job.clients) {
      if (client.ignores_reclaim) {
        lines += line(text("{}: process {} does not give idle memory back. It may be stopped.",
                           job.name, client.pid));
      } else if (!client.connected) {
        lines += line(text("{}: process {} is not connected, and keeps its memory until it ends.",
                           job.name, client.pid));
      }
    }
  }
  return lines;
}

std::string remarks_on_devices(const Snapshot& pool) {
  std::string lines;
  for (const DeviceSnapshot& device : pool.devices) {
    if (device.health != Health::ok)
      lines += line(text("{} is {}: {}", device.label(), device.health, device.trouble));
  }
  return lines;
}

// A sweep's jobs all wait for the same, so only each user's first is explained.
std::string remarks_on_queue(const Snapshot& pool, const std::string& job = {}) {
  std::string lines;
  std::set<uid_t> explained;
  for (const QueuedSnapshot& each : pool.queue) {
    if ((!job.empty() && !goes_by(each.name, job)) || !explained.insert(each.uid).second) continue;
    lines += line(text("{} of {}: {}", each.name, each.user, each.blocker));
  }
  return lines;
}

std::string remarks_on_segments(const Snapshot& pool) {
  std::string lines;
  for (const SegmentSnapshot& segment : pool.segments) {
    if (segment.state != SegmentState::removed || segment.holders.empty()) continue;
    lines += line(text("Segment {} is removed, and kept by {}.", quote(segment.name),
                       describe(segment.holders)));
  }
  return lines;
}

std::string render_pool(const Snapshot& pool) {
  std::string heading =
      text("vrampoold {}, {} backend, up {}", pool.version, pool.backend, pool.uptime);
  if (!pool.metrics_address.empty()) heading += text(", http://{}/metrics", pool.metrics_address);
  return paragraphs(
      {line(heading), device_table(pool),
       pool.jobs.empty() ? "No jobs. Start one with `vrampool run -- COMMAND`.\n" : job_table(pool),
       queue_table(pool), segment_table(pool), outsider_table(pool),
       remarks_on_devices(pool) + remarks_on_jobs(pool) + remarks_on_queue(pool) +
           remarks_on_segments(pool)});
}

// `pool` has no other running jobs.
std::string render_job(Snapshot pool, const std::string& name) {
  std::string headings;
  for (const JobSnapshot& job : pool.jobs) {
    std::string options;
    for (const auto& [key, value] : job.options) options += text(" --{} {}", key, value);
    headings += line(text("Job {} of {}, {} old{}{}", quote(job.name), job.user, job.age,
                          options.empty() ? "" : ", with", options));
    if (job.pauses.count != 0) headings += line(text("It {}", describe(job.pauses)));
    if (!job.pause_obstacle.empty()) {
      headings += line("It will not be paused for others now. " + job.pause_obstacle);
    }
  }
  std::erase_if(pool.segments, [&](const SegmentSnapshot& segment) {
    return std::ranges::none_of(segment.holders,
                                [&](const auto& each) { return goes_by(each.job, name); });
  });
  return paragraphs({headings, job_table(pool), process_table(pool), queue_table(pool, name),
                     segment_table(pool), remarks_on_jobs(pool) + remarks_on_queue(pool, name)});
}

std::vector<std::string> job_names(const Snapshot& pool) {
  std::set<std::string> names;
  for (const JobSnapshot& job : pool.jobs) names.insert(job.name);
  for (const QueuedSnapshot& queued : pool.queue) names.insert(queued.name);
  return {names.begin(), names.end()};
}

}  // namespace

std::vector<std::string> names_in_pool(bool of_segments) {
  const auto pool = fetch_status();
  if (!pool) return {};
  if (!of_segments) return job_names(*pool);
  std::vector<std::string> names;
  for (const SegmentSnapshot& segment : pool->segments) {
    if (segment.uid == getuid()) names.push_back(segment.name);
  }
  return names;
}

Result<> status(const StatusOptions& options) {
  TRY_VALUE(json, fetch_json(wire::GetStatusT{}));
  if (options.json && options.job.empty()) return print(json);
  TRY_VALUE(pool, parse_status(json));
  if (options.job.empty()) return print(render_pool(pool));

  const std::vector<std::string> names = job_names(pool);
  if (std::ranges::none_of(names, [&](const auto& name) { return goes_by(name, options.job); })) {
    return error(
        Status::not_found,
        "No job named {} is running or queued.{} `vrampool history` has those that have ended.",
        quote(options.job), suggestion(options.job, names));
  }
  if (options.json) return print(narrow_status(json, options.job));
  std::erase_if(pool.jobs, [&](const JobSnapshot& job) { return !goes_by(job.name, options.job); });
  return print(render_job(std::move(pool), options.job));
}

}  // namespace vrampool::cli
