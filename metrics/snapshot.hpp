// The pool at one moment, as plain data. `vrampool status` and /metrics both come from it.
// schema.hpp lists what the status shows, and the command reads that back into these structs.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "base/usage.hpp"
#include "base/uuid.hpp"
#include "metrics/open_enum.hpp"
#include "metrics/pause_figures.hpp"

namespace vrampool {

// Counts of durations, by the first bound that each is within. The last count is of the rest.
struct Latencies {
  static constexpr std::array<Duration, 11> bounds{100us, 250us, 1ms, 2500us, 10ms, 25ms,
                                                   100ms, 500ms, 2s,  10s,    60s};

  void add(Duration duration) {
    ++counts[std::lower_bound(bounds.begin(), bounds.end(), duration) - bounds.begin()];
    sum += duration;
  }

  std::array<uint64_t, bounds.size() + 1> counts{};
  Duration sum{};
};

// The rule that refused a request.
enum class Cause : uint8_t { oversize, limit, user_cap, timeout, deadlock, guarantee, driver };
inline constexpr std::array cause_names{"oversize", "limit",     "user_cap", "timeout",
                                        "deadlock", "guarantee", "driver"};

// Totals since the daemon started, for a device or for a job on one.
struct Activity {
  uint64_t grants = 0;
  Bytes reclaimed;  // given back because another client needed it
  uint64_t waits = 0;
  Duration waited{};  // for memory, not for a turn
  uint64_t turns = 0;
  Duration queued{};  // for a turn
  std::array<uint64_t, cause_names.size()> failures{};
};

// `slow`: a driver call has been running for seconds. `lost`: the driver fails every call.
enum class Health : uint8_t { ok, slow, lost, degraded };
inline constexpr std::array health_names{"ok", "slow", "lost", "degraded"};

// How long a high-water mark is kept: longer than any usual scrape interval.
constexpr Duration recent = 2min;

// A process that has memory on a GPU, and is no client.
struct OutsiderSnapshot {
  pid_t pid = 0;
  std::string name;  // this and the next are empty if the daemon cannot see the process
  std::string user;
  Bytes bytes;
};

// capacity = usage.held + named + reserved + free
struct DeviceSnapshot {
  std::string uuid;
  std::optional<unsigned> index;  // nvidia-smi's
  std::string name;
  Bytes total;    // of the hardware
  Bytes outside;  // in use, but not through the pool
  Bytes capacity;
  Usage usage;     // of all jobs
  Bytes named;     // in named segments
  Bytes reserved;  // promised by guarantees and turns, and not held yet
  Bytes free;
  Bytes recent_peak_held;
  FreeRangeSizes free_ranges;
  OpenEnum<Health, health_names> health = Health::ok;
  std::string trouble;  // why it is not healthy
  uint64_t waiting_requests = 0;
  Activity activity;
  Latencies grant_latency;                          // from a request's arrival to its reply
  std::map<std::string, Latencies> driver_latency;  // by call: create, export, release, measure
  std::vector<OutsiderSnapshot> outsiders;          // largest first
  Bytes saved;  // by how much its jobs hold less than the most that each has held

  std::string label() const { return gpu_label(index, uuid); }
};

// A job on one device.
struct JobOnDeviceSnapshot {
  std::string uuid;
  Usage usage;
  Bytes ceiling;  // the least of its limit and the pool's size
  Bytes guarantee;
  Bytes claim;                    // 0 outside a turn
  Bytes seat;                     // what the queue keeps for it, if the daemon chose this GPU
  bool unused_guarantee = false;  // it has a guarantee here, and works elsewhere or not at all
  Bytes recent_peak_held;
  Bytes peak_live;  // the sum of its clients' own peaks
  uint64_t allocations = 0;
  FreeRangeSizes free_ranges;
  Activity activity;
  Bytes counted;  // the part of `usage.held` that its processes have from the driver itself
  Bytes managed;  // no part of that
  Bytes pinned;   // what a pause would leave of its heaps. Only for the daemon's advice.
};

struct ClientSnapshot {
  pid_t pid = 0;
  std::string command;
  std::string origin;      // the Slurm job or container
  bool connected = false;  // false: it is ending, or has not found a new daemon yet
  bool ignores_reclaim = false;
  Bytes held;  // on all devices
};

// `admitting`: for its guarantee, or room for its context. `queued`: for a turn. `waiting`: for
// memory.
enum class JobState : uint8_t { running, admitting, queued, waiting, paused };
inline constexpr std::array job_state_names{"running", "admitting", "queued", "waiting", "paused"};

// A job that has done nothing for this long is worth a remark, and is not expected to end.
constexpr Duration long_inactive = 10min;

struct JobSnapshot {
  std::string name;
  std::string user;
  uid_t uid = 0;
  std::map<std::string, std::string> options;  // as they were given
  int priority = 0;
  OpenEnum<JobState, job_state_names> state = JobState::running;
  std::string blocker;  // a sentence on what it waits for
  Duration blocked_for{};
  Duration inactive_for{};  // since its last block, step or gated call
  Duration age{};
  uint64_t steps = 0;
  uint64_t inherited_steps = 0;  // those that it ended under earlier daemons
  Bytes paused;                  // in host memory now
  Duration asleep_for{};
  PauseFigures pauses;
  std::string pause_obstacle;   // sentences on why it cannot be paused, or could not lately
  bool may_have_series = true;  // see SeriesBudget
  std::vector<ClientSnapshot> clients;
  std::vector<JobOnDeviceSnapshot>
      devices;  // those that it has used, or has a guarantee or a seat on

  Usage usage() const {
    Usage total;
    for (const JobOnDeviceSnapshot& on_device : devices) total += on_device.usage;
    return total;
  }
};

// Why a `run` has no GPUs yet. `order`: there is room, and it is kept for one ahead of it. `cap`:
// its user has all that they may.
enum class QueueReason : uint8_t { room, order, cap };
inline constexpr std::array queue_reason_names{"room", "order", "cap"};

// A `run` that waits for the daemon to choose its GPUs. It is no job yet.
struct QueuedSnapshot {
  std::string name;
  std::string user;
  uid_t uid = 0;
  pid_t pid = 0;
  std::string command;
  std::string origin;
  int priority = 0;
  uint64_t gpus = 0;
  std::optional<Bytes> need;  // on each. Unset: a whole GPU.
  Duration queued_for{};
  OpenEnum<QueueReason, queue_reason_names> reason = QueueReason::room;
  std::string blocker;
};

// Totals since the daemon started.
struct QueueActivity {
  uint64_t placed = 0;
  Duration queued{};
};

// A process that has a named segment open.
struct HolderSnapshot {
  pid_t pid = 0;
  std::string job;
  std::string user;
};

// `filling`: not published yet. `removed`: its name is free, and its readers still map it.
enum class SegmentState : uint8_t { filling, published, removed };
inline constexpr std::array segment_state_names{"filling", "published", "removed"};

// A named segment.
struct SegmentSnapshot {
  std::string name;
  std::string user;
  uid_t uid = 0;
  gid_t gid = 0;
  mode_t mode = 0;
  OpenEnum<SegmentState, segment_state_names> state = SegmentState::filling;
  std::string placement;  // single, striped or replicated. Empty until it is known.
  std::string dtype;
  std::vector<uint64_t> shape;
  Bytes size;  // as published
  Bytes max_size;
  Address address = 0;
  std::optional<Duration> keep;  // after its last client. Unset: until it is removed.
  bool reloadable = false;
  uint64_t clients = 0;  // that have it open
  uint64_t waiters = 0;  // for its filler
  pid_t filler_pid = 0;
  std::vector<HolderSnapshot> holders;
  std::map<std::string, Bytes> held;  // by the device's UUID
  Bytes pinned;                       // in host memory

  // It would be dropped for any request that needs its memory.
  bool is_cached() const { return reloadable && clients == 0; }
};

struct Snapshot {
  std::string version;
  std::string backend;
  std::string metrics_address;  // HOST:PORT, or empty
  Duration uptime{};
  std::vector<DeviceSnapshot> devices;
  std::vector<JobSnapshot> jobs;
  std::vector<SegmentSnapshot> segments;
  uint64_t segments_dropped = 0;
  Bytes paused_capacity;
  std::vector<QueuedSnapshot> queue;  // in order
  QueueActivity queue_activity;
};

}  // namespace vrampool
