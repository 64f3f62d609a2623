#include "metrics/exposition.hpp"

#include <set>

#include "base/text.hpp"

namespace vrampool {
namespace {

// A sample's value, in Prometheus's base units.
struct Value {
  Value(Bytes size) : number(static_cast<double>(size.count())) {}
  Value(Duration duration) : number(to_seconds(duration)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Value(T plain) : number(static_cast<double>(plain)) {}

  double number;
};

// The lines of each metric, by its name. The format wants them together.
using Families = std::map<std::string, std::string>;

// Adds series that share a prefix and labels.
class Scope {
 public:
  Scope(Families& families, std::string prefix)
      : families_(&families), prefix_(std::move(prefix)) {}

  Scope with(std::string_view label, std::string_view value) const {
    Scope narrower = *this;
    std::string& labels = narrower.labels_;
    labels += text("{}{}=\"", labels.empty() ? "" : ",", label);
    // The third character that the format escapes, a line feed, is not printable.
    for (const char c : printable(value)) {
      if (c == '"' || c == '\\') labels += '\\';
      labels += c;
    }
    labels += '"';
    return narrower;
  }

  void gauge(const char* name, Value value, const char* help) const {
    family(name, "gauge", help) += sample(name, "", value);
  }

  void counter(const char* name, Value value, const char* help) const {
    family(name, "counter", help) += sample(name, "", value);
  }

  void histogram(const char* name, const Latencies& latencies, const char* help) const {
    std::string& lines = family(name, "histogram", help);
    uint64_t count = 0;
    for (size_t i = 0; i < latencies.counts.size(); ++i) {
      count += latencies.counts[i];
      const std::string bound =
          i < Latencies::bounds.size() ? text("{}", to_seconds(Latencies::bounds[i])) : "+Inf";
      lines += with("le", bound).sample(name, "_bucket", count);
    }
    lines += sample(name, "_count", count) + sample(name, "_sum", latencies.sum);
  }

  // One series for each value of the enum, under a label called `name`: 1 for the current, else 0.
  template <class Enum, const auto& Names>
  void one_of(const char* name, const OpenEnum<Enum, Names>& current, const char* help) const {
    for (const char* value : Names) with(name, value).gauge(name, current.name == value, help);
  }

 private:
  std::string& family(const char* name, const char* type, const char* help) const {
    const std::string full_name = prefix_ + name;
    std::string& lines = (*families_)[full_name];
    if (lines.empty()) lines = text("# HELP {0} {1}\n# TYPE {0} {2}\n", full_name, help, type);
    return lines;
  }

  std::string sample(const char* name, const char* suffix, Value value) const {
    const std::string labels = labels_.empty() ? "" : '{' + labels_ + '}';
    return text("{}{}{}{} {}\n", prefix_, name, suffix, labels, value.number);
  }

  Families* families_;
  std::string prefix_;
  std::string labels_;
};

void add_usage(const Scope& scope, const Usage& usage) {
  scope.gauge("held_bytes", usage.held, "Bytes in jobs' chunks: live + rounding + trapped + idle.");
  scope.gauge("live_bytes", usage.live, "Held bytes that blocks asked for.");
  scope.gauge("rounding_bytes", usage.rounding, "Held bytes lost to the alignment of blocks.");
  scope.gauge("trapped_bytes", usage.trapped(), "Free bytes in chunks that cannot be given back.");
  scope.gauge("idle_bytes", usage.idle, "Held bytes in chunks that could be given back.");
  scope.gauge("fragmentation_ratio", usage.fragmentation(), "(rounding + trapped) / held.");
}

void add_free_ranges(const Scope& scope, const FreeRangeSizes& ranges) {
  constexpr std::array classes{"0-64KiB", "64KiB-1MiB", "1MiB-16MiB", "16MiB-256MiB", "256MiB+"};
  static_assert(free_range_bounds == std::array{64_KiB, 1_MiB, 16_MiB, 256_MiB});

  scope.gauge("largest_free_range_bytes", ranges.largest, "The largest free range in held chunks.");
  for (size_t i = 0; i < classes.size(); ++i) {
    scope.with("size", classes[i])
        .gauge("free_ranges", ranges.counts[i], "Free ranges in held chunks, by size.");
  }
}

void add_activity(const Scope& scope, const Activity& activity) {
  scope.counter("grants_total", activity.grants, "Requests for chunks that were granted.");
  scope.counter("reclaimed_bytes_total", activity.reclaimed,
                "Bytes given back because another client needed them.");
  scope.counter("waits_total", activity.waits, "Requests that had to wait for memory.");
  scope.counter("wait_seconds_total", activity.waited, "Time that requests waited for memory.");
  scope.counter("turns_total", activity.turns, "Turns granted.");
  scope.counter("turn_queue_seconds_total", activity.queued, "Time spent queued for a turn.");
  for (size_t i = 0; i < cause_names.size(); ++i) {
    scope.with("cause", cause_names[i])
        .counter("failures_total", activity.failures[i],
                 "Refusals that their program did not survive, by cause.");
  }
}

// What a device and a job on one have in common.
template <class Account>
void add_account(const Scope& scope, const Account& account) {
  add_usage(scope, account.usage);
  scope.gauge("recent_peak_held_bytes", account.recent_peak_held,
              "The most bytes held lately, so that a scrape misses no spike.");
  add_free_ranges(scope, account.free_ranges);
  add_activity(scope, account.activity);
}

void add_device(const Scope& scope, const DeviceSnapshot& device) {
  scope.with("gpu", device.index ? std::to_string(*device.index) : "")
      .with("model", device.name)
      .gauge("info", 1, "Always 1. The labels describe the device.");
  scope.one_of("health", device.health, "1 for the device's present health.");
  scope.gauge("total_bytes", device.total, "The device's memory.");
  scope.gauge("outside_bytes", device.outside, "Bytes in use, but not through the pool.");
  scope.gauge("capacity_bytes", device.capacity, "The pool: held + named + reserved + free.");
  scope.gauge("named_bytes", device.named, "Bytes in named segments.");
  scope.gauge("reserved_bytes", device.reserved,
              "Bytes promised by guarantees and turns, and not held yet.");
  scope.gauge("free_bytes", device.free, "Bytes that nobody holds or was promised.");
  scope.gauge("saved_bytes", device.saved,
              "By how much the jobs hold less than the most that each has held.");
  scope.gauge("waiting_requests", device.waiting_requests, "Requests that wait now.");
  add_account(scope, device);
  scope.histogram("grant_duration_seconds", device.grant_latency,
                  "Time from a request's arrival to its reply.");
  for (const auto& [call, latencies] : device.driver_latency) {
    scope.with("call", call)
        .histogram("driver_call_duration_seconds", latencies, "Time in calls to the driver.");
  }
}

void add_job_on_device(const Scope& scope, const JobOnDeviceSnapshot& on_device) {
  add_account(scope, on_device);
  scope.gauge("counted_bytes", on_device.counted,
              "Held bytes that the job has from the driver itself, under the preload.");
  scope.gauge("managed_bytes", on_device.managed,
              "Managed memory under the preload. It is not held.");
  scope.gauge("ceiling_bytes", on_device.ceiling, "The most that the job may hold.");
  scope.gauge("guarantee_bytes", on_device.guarantee, "Bytes that the job can always get.");
  scope.gauge("unused_guarantee_bytes", on_device.unused_guarantee ? on_device.guarantee : 0_B,
              "The guarantee, on a device that the job has never used.");
  scope.gauge("claim_bytes", on_device.claim, "Bytes set aside for the job's turn; 0 outside one.");
  scope.gauge("peak_live_bytes", on_device.peak_live,
              "The sum of its clients' highest live bytes.");
  scope.counter("allocations_total", on_device.allocations, "Blocks allocated.");
}

// Most jobs never have one.
void add_pauses(const Scope& scope, const JobSnapshot& job) {
  const PauseFigures& pauses = job.pauses;
  const bool is_paused = job.state == JobState::paused;
  if (pauses.count == 0 && !is_paused) return;
  scope.gauge("paused_bytes", job.paused, "Bytes that the job's pause keeps in host memory.");
  scope.gauge("pause_stayed_bytes", is_paused ? pauses.stayed : 0_B,
              "Held bytes that its present pause could not move.");
  scope.counter("pauses_total", pauses.count, "Pauses of the job.");
  scope.counter("pause_moved_bytes_total", pauses.moved, "Bytes that they moved to host memory.");
  scope.counter("paused_seconds_total", pauses.paused, "Time that it has been paused.");
  scope.counter("waking_seconds_total", pauses.waking,
                "Time that its calls have waited for it to wake.");
  if (!is_paused) return;
  scope.with("reason", pauses.reason).gauge("pause_info", 1, "Always 1. For whom it is paused.");
}

void add_job(const Scope& scope, const JobSnapshot& job) {
  add_pauses(scope, job);
  scope.one_of("state", job.state, "1 for the job's present state.");
  scope.gauge("priority", job.priority, "The job's priority. Higher is served first.");
  scope.gauge("blocked_seconds", job.blocked_for, "How long the job has been in its present wait.");
  scope.gauge("inactive_seconds", job.inactive_for,
              "Time since the job last allocated a block, ended a step or, under the preload, "
              "used the GPU.");
  scope.counter("steps_total", job.steps - job.inherited_steps, "Steps that the job has ended.");
  scope.gauge("clients", job.clients.size(), "The job's processes.");
  scope.gauge("clients_ignoring_reclaim",
              std::ranges::count(job.clients, true, &ClientSnapshot::ignores_reclaim),
              "The job's processes that were asked for idle chunks and have not answered.");
  for (const JobOnDeviceSnapshot& on_device : job.devices)
    add_job_on_device(scope.with("UUID", on_device.uuid), on_device);
}

Bytes held_by(const JobSnapshot* job) { return job->usage().held; }

// Returns how many jobs got no series of their own.
size_t add_jobs(const Scope& scope, const std::vector<JobSnapshot>& jobs) {
  std::map<std::string, Usage> rest;
  const auto add_to_rest = [&](const JobSnapshot& job) {
    for (const JobOnDeviceSnapshot& on_device : job.devices)
      rest[on_device.uuid] += on_device.usage;
  };

  // Two uids can have one user name, and a repeated series would spoil the scrape. The older job
  // keeps it whatever they hold, or its counters would jump between the two.
  std::set<std::pair<std::string_view, std::string_view>> names;
  std::vector<const JobSnapshot*> largest_first;
  for (const JobSnapshot& job : jobs) {
    if (names.emplace(job.user, job.name).second && job.may_have_series) {
      largest_first.push_back(&job);
    } else {
      add_to_rest(job);
    }
  }
  std::ranges::stable_sort(largest_first, std::greater{}, held_by);
  for (; largest_first.size() > max_exported_jobs; largest_first.pop_back()) {
    add_to_rest(*largest_first.back());
  }
  for (const JobSnapshot* job : largest_first) {
    add_job(scope.with("user", job->user).with("job_name", job->name), *job);
  }

  // No counters: jobs enter and leave the rest, so their sums could fall.
  const Scope others = scope.with("user", other_jobs).with("job_name", other_jobs);
  for (const auto& [uuid, usage] : rest) add_usage(others.with("UUID", uuid), usage);
  return jobs.size() - largest_first.size();
}

// A removed segment's name may be in use again, so it counts only in its devices' named bytes.
void add_segments(const Scope& all, const std::vector<SegmentSnapshot>& segments) {
  std::set<std::pair<std::string_view, std::string_view>> names;
  for (const SegmentSnapshot& segment : segments) {
    if (segment.state == SegmentState::removed) continue;
    if (!names.emplace(segment.user, segment.name).second) continue;
    const Scope scope = all.with("user", segment.user).with("segment", segment.name);
    scope.gauge("size_bytes", segment.size, "The segment's published size.");
    scope.gauge("pinned_bytes", segment.pinned, "Bytes of its tail in pinned host memory.");
    scope.gauge("clients", segment.clients, "Processes that have the segment open.");
    scope.gauge("waiters", segment.waiters, "Requests that wait for the segment's filler.");
    for (const auto& [uuid, held] : segment.held) {
      scope.with("UUID", uuid).gauge("held_bytes", held, "Bytes of its chunks on the device.");
    }
  }
}

// By user and not by job, since a sweep queues thousands.
void add_queue(const Scope& all, const Snapshot& snapshot) {
  std::map<std::pair<std::string_view, std::string_view>, std::pair<size_t, Duration>> groups;
  for (const QueuedSnapshot& queued : snapshot.queue) {
    auto& [count, longest] = groups[{queued.user, queued.reason.name}];
    ++count;
    longest = std::max(longest, queued.queued_for);
  }
  for (const auto& [labels, group] : groups) {
    const Scope scope = all.with("user", labels.first).with("reason", labels.second);
    scope.gauge("jobs", group.first, "Jobs that wait for the daemon to choose their GPUs.");
    scope.gauge("longest_wait_seconds", group.second, "How long the oldest of them has waited.");
  }
  all.gauge("length", snapshot.queue.size(), "All the jobs that wait for their GPUs.");
  all.counter("placed_total", snapshot.queue_activity.placed, "Jobs that were given their GPUs.");
  all.counter("wait_seconds_total", snapshot.queue_activity.queued,
              "Time that jobs have spent in the queue, those still in it too.");
}

}  // namespace

std::string exposition(const Snapshot& snapshot) {
  Families families;
  for (const DeviceSnapshot& device : snapshot.devices) {
    add_device(Scope{families, "vrampool_device_"}.with("UUID", device.uuid), device);
  }
  const size_t summed = add_jobs({families, "vrampool_job_"}, snapshot.jobs);
  add_segments({families, "vrampool_segment_"}, snapshot.segments);
  add_queue({families, "vrampool_queue_"}, snapshot);

  const Scope pool{families, "vrampool_"};
  pool.with("version", snapshot.version)
      .with("backend", snapshot.backend)
      .gauge("build_info", 1, "Always 1. The labels describe the daemon.");
  pool.gauge("uptime_seconds", snapshot.uptime, "Time since the daemon started.");
  pool.gauge("jobs", snapshot.jobs.size(), "Jobs in the pool.");
  pool.gauge("segments", snapshot.segments.size(),
             "Named segments, removed ones still mapped too.");
  pool.counter("segments_dropped_total", snapshot.segments_dropped,
               "Cached segments that were dropped to make room.");
  Bytes paused;
  for (const JobSnapshot& job : snapshot.jobs) paused += job.paused;
  pool.gauge("paused_bytes", paused, "Host memory that paused jobs keep their blocks in.");
  pool.gauge("paused_capacity_bytes", snapshot.paused_capacity, "The most that they may.");
  pool.gauge("summed_jobs", summed, "Jobs with no series of their own, summed as (other).");

  std::string all;
  for (const auto& [name, lines] : families) all += lines;
  return all;
}

}  // namespace vrampool
