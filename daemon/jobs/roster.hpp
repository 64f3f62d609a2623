// The jobs and clients that the daemon knows, with all that the arbiter need not know of them.
#pragma once

#include "daemon/jobs/tally.hpp"
#include "daemon/jobs/terms.hpp"
#include "daemon/policy/arbiter.hpp"
#include "daemon/transport/listener.hpp"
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
};

// A client's part of one device.
struct Stake {
  struct Chunk {
    Bytes size;
    // False while it is asked for or being made.
    bool delivered = false;
  };

  // The client's ordinal, which is its slot on the stats page.
  size_t ordinal = 0;
  std::unordered_map<ChunkId, Chunk> chunks;
  // Held beyond those: granted by an earlier daemon, or over an earlier connection.
  Bytes inherited;
  StatsSample sample;
  bool has_context = false;
};

// One opening of a named segment.
struct Hold {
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
  std::map<DeviceId, Stake> stakes;
  // Those on which it, or the command that it launches, had no context when it joined.
  std::set<DeviceId> starting;
  bool launcher = false;
  // For its Joined.
  std::string notice;
  std::set<uint64_t> segments;
  // They last as long as its lease.
  std::map<uint64_t, Hold> holds;
  // Null while it is absent.
  std::shared_ptr<Session> session;
  // Its job's guarantee covers its devices.
  bool admitted = false;
  std::optional<LeaseFile> lease;
  // A client takes its lock a moment after it gets the file.
  bool lock_seen = false;
  std::optional<StatsPage> stats;
};

// Keeps the arbiter's jobs and clients in step with its own.
class Roster {
 public:
  Roster(Arbiter& arbiter, const PoolDevices& devices, const PoolPolicy& policy,
         const Accounts& accounts)
      : arbiter_(arbiter), devices_(devices), policy_(policy), accounts_(accounts) {}

  User user_of(uid_t uid) const { return accounts_.user(uid); }
  const std::map<JobId, Job>& jobs() const { return jobs_; }
  std::unordered_map<ClientId, Client>& clients() { return clients_; }
  const Job& job(JobId id) const { return jobs_.at(id); }
  Job& job(JobId id) { return jobs_.at(id); }
  const Client& client(ClientId id) const { return clients_.at(id); }
  Client& client(ClientId id) { return clients_.at(id); }
  Job* find_job(uid_t uid, const std::string& name);
  Client* find_lease(const std::string& name);
  std::optional<DeviceId> find_device(const std::string& uuid) const;
  size_t clients_of(uid_t uid) const;
  // Of a job that `vrampool set` changed, and that has ended lately.
  const JobOptions* last_options(uid_t uid, const std::string& name) const;
  // False if there were none, or a process that is no launcher is left.
  bool drop_options_of_command(Job& job);
  // Whether one of its clients has asked for memory.
  bool uses_memory(const Job& job) const;

  // For an account on the ledger that is no job of the roster's.
  uint64_t new_id() { return ++last_id_; }
  // Starts the job if it is new. `devices` are the client's, by its ordinal.
  Client& add_client(const User& user, const std::string& job_name,
                     const std::vector<std::unique_ptr<wire::DeviceBytesT>>& devices);
  // The connection is gone. The client's bytes stay on the ledger, and its handles go.
  void detach(Client& client);
  // Ends its job too, if it was the last.
  void remove_client(ClientId id);

  // The devices that the job's admitted clients see, and `joining`.
  std::set<DeviceId> devices_seen(const Job& job, const Client* joining = nullptr) const;
  // Gives the arbiter the job's terms, after a change to anything that they come from.
  void update_terms(const Job& job);
  // For every job, after a change to the policy or to what is known of the users.
  void update_all_terms();
  // What the client holds that this daemon has no handle on.
  void set_inherited(Client& client, DeviceId device, Bytes bytes);
  // The client is known to have a context there. False if it was so already.
  bool note_context(Client& client, DeviceId device);
  // Reads the client's stats page. A client that is in the middle of writing keeps its last sample.
  const StatsSample& sample(Client& client, DeviceId device);

  Result<> write_lease(const Client& client) const;
  // Takes over the clients of an earlier daemon, as absent ones.
  void restore(std::vector<std::pair<LeaseFile, wire::LeaseT>> leases);

 private:
  Arbiter& arbiter_;
  const PoolDevices& devices_;
  const PoolPolicy& policy_;
  const Accounts& accounts_;
  std::map<JobId, Job> jobs_;
  std::map<std::pair<uid_t, std::string>, JobId> job_names_;
  std::unordered_map<ClientId, Client> clients_;
  std::deque<Job> ended_;
  uint64_t last_id_ = 0;
};

}  // namespace vrampool
