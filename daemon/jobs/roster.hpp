// The jobs and clients that the daemon knows. It keeps the arbiter's in step with its own.
#pragma once

#include <deque>

#include "daemon/jobs/client.hpp"
#include "daemon/jobs/terms.hpp"
#include "daemon/policy/arbiter.hpp"
#include "daemon/system/observers.hpp"

namespace vrampool {

class Roster {
 public:
  Roster(Scheduler& scheduler, Arbiter& arbiter, const DeviceList& devices,
         const PoolPolicy& policy, const Accounts& accounts)
      : scheduler_(scheduler),
        arbiter_(arbiter),
        ledger_(arbiter.ledger()),
        devices_(devices),
        policy_(policy),
        accounts_(accounts) {}

  // ---- Who is there

  const DeviceList& devices() const { return devices_; }
  const std::map<JobId, Job>& jobs() const { return jobs_; }
  std::unordered_map<ClientId, Client>& clients() { return clients_; }
  const std::unordered_map<ClientId, Client>& clients() const { return clients_; }
  const Job& job(JobId id) const { return jobs_.at(id); }
  Job& job(JobId id) { return jobs_.at(id); }
  const Client& client(ClientId id) const { return clients_.at(id); }
  Client& client(ClientId id) { return clients_.at(id); }
  Job* find_job(uid_t uid, const std::string& name);
  Client* find_lease(const std::string& name);
  size_t clients_of(uid_t uid) const;
  // Of a job that `vrampool set` changed, and that has ended lately.
  const JobOptions* last_options(uid_t uid, const std::string& name) const;
  // Whether one of its clients has asked for chunks.
  bool uses_memory(const Job& job) const { return heaps_of(job) != 0; }
  // Whether no more than one has, on one device.
  bool could_take_turns(const Job& job) const { return heaps_of(job) <= 1; }
  User user_of(uid_t uid) const { return accounts_.user(uid); }
  bool is_administrator(const Session& session) const;
  // Whether it is a launcher that will say in a moment how its command has ended. The shell has
  // gone on by then, and what its next command asks must wait for that.
  bool is_about_to_leave(ClientId id);

  // The client that sent a message, and the device that it names.
  Result<Client*> client_of(const Session& session);
  Result<std::pair<Client*, DeviceId>> client_on(const Session& session, const std::string& uuid);
  // Nothing is sent to one that is absent, or has ended.
  void send(ClientId client, Message message) const;

  // ---- Coming and going

  // For an account on the ledger that is no job of the roster's.
  uint64_t new_id() { return ++last_id_; }
  // Starts the job if it is new. `devices` are the client's, by its ordinal.
  Client& add_client(const User& user, const std::string& job_name,
                     const std::vector<std::unique_ptr<wire::DeviceBytesT>>& devices);
  // Once its pid is known. It finds the client's twin, if that has joined.
  void cast(const Client& client, bool counter);
  // The client has a context there. True if its process was not known to.
  bool note_context(Client& client, DeviceId device);
  // Makes the job one that was placed, unless it is one already or there are no `seats`.
  void seat(Job& job, const std::vector<std::unique_ptr<wire::DeviceBytesT>>& seats,
            const std::string& outer);
  // The connection is gone. The client's bytes stay on the ledger.
  void disconnect(Client& client);
  // Ends its job too, if it was the last.
  void remove_client(ClientId id);

  // It has been let in, or in again.
  Observers<Client&> client_welcomed;
  Observers<Client&> client_absent;
  // With what it says that it has. The ledger has its bytes by then.
  Observers<Client&, const wire::JoinT&> client_back;
  // It is absent, and still on the roster.
  Observers<Client&> client_ends;
  // It has no client left, and is still on the ledger.
  Observers<const Job&> job_ends;
  Observers<JobId> job_ended;
  Observers<JobId> options_changed;

  // ---- Terms

  const PoolPolicy& policy() const { return policy_; }
  Caps caps_of(JobId job) const;
  // On the device where that is most.
  Bytes largest_guarantee(const User& user) const;
  // The devices that the job's admitted clients see, and `joining`.
  std::set<DeviceId> devices_seen(const Job& job, const Client* joining = nullptr) const;
  // Gives the arbiter the job's terms, after a change to anything that they come from.
  void update_terms(const Job& job);
  // For every job, after a change to the policy or to what is known of the users.
  void update_all_terms();
  // Tells the job's clients, and the observers.
  void announce_options(JobId job);
  void send_policy(const Client& client) const;
  // As Joined has them.
  std::vector<std::unique_ptr<wire::DeviceBytesT>> bounds_of(const Client& client) const;
  // Refuses turns to a job that uses more than one process or GPU, `asking` on `device` included.
  Result<> check_turns(JobId job, const Client* asking = nullptr, DeviceId device = {}) const;

  // Reads the client's stats page. A client that is in the middle of writing keeps its last sample.
  const StatsSample& sample(Client& client, DeviceId device);
  // When a sample last differed from the one before.
  TimePoint stirred_at() const { return stirred_at_; }

 private:
  size_t heaps_of(const Job& job) const;
  void pair_clients_of(JobId job, pid_t pid);
  void drop_options_of_command(Job& job);
  void end_job(Job& job);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  const DeviceList& devices_;
  const PoolPolicy& policy_;
  const Accounts& accounts_;
  std::map<JobId, Job> jobs_;
  std::map<std::pair<uid_t, std::string>, JobId> job_names_;
  std::unordered_map<ClientId, Client> clients_;
  std::deque<Job> ended_;
  uint64_t last_id_ = 0;
  TimePoint stirred_at_;
};

}  // namespace vrampool
