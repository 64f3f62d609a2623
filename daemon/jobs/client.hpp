// Jobs and clients, with all that the policy need not know of them.
#pragma once

#include "daemon/jobs/slumber.hpp"
#include "daemon/jobs/tally.hpp"
#include "daemon/transport/session.hpp"
#include "ipc/job_options.hpp"
#include "ipc/lease.hpp"
#include "ipc/stats_page.hpp"

namespace vrampool {

// What is kept of a client's command line, and of its origin.
constexpr size_t max_command_bytes = 400;

struct Job {
  JobId id{};
  std::string name;
  User user;
  JobOptions options;
  // The keys of those that the command of its `run` gave, which end with that command's processes.
  std::set<std::string> keys_of_command;
  bool changed_by_set = false;
  TimePoint began;
  TimePoint active_at;
  Tally tally;
  // If the daemon chose its GPUs: the need that it was placed for on each, and the job that it was
  // launched from.
  std::map<DeviceId, Bytes> seats;
  std::string outer;
  // How long it waited for those.
  Duration queued_for{};
  Slumber slumber;
};

struct ClientOnDevice {
  // The client's ordinal, which is its slot on the stats page.
  size_t ordinal = 0;
  StatsSample sample;
  bool has_context = false;
  // The device counts the process's context as this client's, and not as its twin's.
  bool owns_context = false;
  // It has opened a segment there.
  bool has_heap = false;
  // The part of its bytes that it has borrowed, and that their lender no longer holds.
  Bytes orphaned;
  // What its lease had beyond what it declared when it came back.
  Bytes undeclared;
};

// One opening of a named segment.
struct Attachment {
  uint64_t segment = 0;
  bool write = false;
  bool filling = false;
};

struct Client {
  ClientId id{};
  JobId job{};
  pid_t pid = 0;
  std::string command;
  std::string origin;
  // The pool's devices that it sees.
  std::map<DeviceId, ClientOnDevice> devices;
  // It is a `vrampool run`, which keeps the job for a command. `pid` is that command's.
  bool launcher = false;
  // When that command was first found gone.
  std::optional<TimePoint> command_gone_at;
  // It has yet to be told of a process under its command that is outside the pool.
  bool hears_strays = false;
  // It follows a PauseOrder, and what it has said since it last connected.
  bool gated = false;
  std::optional<ProcessSlumber> slumber;
  // By the ids that the client gave them. They last as long as its lease.
  std::map<uint64_t, Attachment> attachments;
  // Null while it is absent.
  std::shared_ptr<Session> session;
  // Its job's guarantee covers its devices.
  bool admitted = false;
  std::optional<LeaseFile> lease;
  // A client takes its lock a moment after it gets the file.
  bool lock_seen = false;
  std::optional<StatsPage> stats;
  Duration cpu_time{};
  TimePoint cpu_time_read_at;

  // Whether it answers for the GPU memory of that process.
  bool is_in(pid_t process) const { return !launcher && pid == process; }
};

}  // namespace vrampool
