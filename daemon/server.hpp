// Turns messages into the arbiter's events, and its decisions into driver calls and replies.
//
// All of it runs on the event loop. A handler changes the state, and settle() then carries out
// whatever follows from that.
#pragma once

#include "base/timeline.hpp"
#include "daemon/jobs/entry.hpp"
#include "daemon/memory/loans.hpp"
#include "daemon/named/named_segments.hpp"
#include "daemon/report/explain.hpp"
#include "daemon/report/failure_log.hpp"
#include "daemon/report/reporter.hpp"
#include "daemon/system/state_folder.hpp"

namespace vrampool {

class Server {
 public:
  Server(EventLoop& loop, Backend& backend, PoolDevices devices, PoolPolicy policy,
         StateFolder state, UniqueFd listener);

  // Takes over the last daemon's clients. `on_ready` is called once connections are accepted.
  // `old_socket` is one that earlier daemons may have served.
  Result<> start(std::string metrics_address, bool old_socket, std::function<void()> on_ready);
  void reload(PoolPolicy policy);
  Snapshot snapshot();
  // Writes the state folder again, if it has been full or gone.
  void mend_state();

 private:
  // A Grow, from its arrival until it is granted or refused.
  struct PendingGrow {
    Asker asker;
    Request request;
    std::vector<ChunkOrder> chunks;
    Bytes block;
    bool may_recover = false;
    TimePoint arrived;
    TimePoint told_at = TimePoint::min();
    Refusals refusals;
  };

  // New options for a job, from a Join or a SetJob, until they are in force or refused.
  struct Proposal {
    Asker asker;
    JobId job{};
    JobOptions options;
    std::optional<ClientId> joining;
    TimePoint deadline;
    TimePoint told_at = TimePoint::min();
  };

  // A Join whose options are in force, until there is room for its context.
  struct PendingStart {
    Asker asker;
    ClientId client{};
    TimePoint told_at;
  };

  struct Failure {
    JobId job{};
    DeviceId device{};
    Cause cause{};
    FailureRecord record;
  };

  struct PendingTrim {
    Asker asker;
    std::set<std::pair<ClientId, DeviceId>> awaited;
    TimePoint deadline;
  };

  PoolDevice& device(DeviceId id) { return *devices_[number(id)]; }
  const Ledger& ledger() const { return arbiter_.ledger(); }

  // server.cpp: dispatch and time
  void on_message(Session& session, const Message& message);
  bool on_notice(Session& session, const Message& message);
  Result<> on_request(const Asker& asker, const Message& message);
  Result<> greet(const Asker& asker, const wire::HelloT& hello);
  void on_close(Session& session);
  void settle();
  void carry_out(const Action& action);
  void tell_waiters(TimePoint now);
  void set_alarm(TimePoint now);
  void on_alarm();
  void each_second();
  void open_for_clients();

  // upkeep.cpp
  Caps caps_of(JobId job) const;
  void apply_accounts();
  void refresh_accounts();
  void renew_leases();
  static void send_renewal(const Client& client);
  void write_state();

  // measuring.cpp
  void measure(
      DeviceId id, std::function<void()> then = [] {});
  void update_capacity(DeviceId id, TimePoint now);
  TimePoint measurement_due(DeviceId id, TimePoint now);

  // joining.cpp
  Result<> join(const Asker& asker, const wire::JoinT& join, std::span<const UniqueFd> fds);
  Result<> resume(const Asker& asker, const wire::JoinT& join, std::span<const UniqueFd> fds);
  void declare(Client& client, const wire::JoinT& join, bool known);
  std::optional<RunningJob> running_job(uid_t uid, const std::string& name);
  Result<> check_beside_outer(uid_t uid, const wire::JoinT& join, const JobOptions& options);
  Result<Client*> add_client(const Asker& asker, const wire::JoinT& join);
  // "train-7" for "train".
  std::string new_job_name(uid_t uid, const std::string& program);
  void await_room(Client& client, const Asker& asker);
  void begin(const PendingStart& start);
  Result<> welcome(Client& client, const Asker& asker);
  void send_policy(const Client& client);
  void check_leases(bool all);
  void remove_client(ClientId id);

  // proposals.cpp
  void propose(Proposal proposal);
  // For those that are queued, after a change to what their terms come from.
  void propose_again(const std::function<bool(const Proposal&)>& is_outdated);
  Result<JobOptions> options_after(const Proposal& proposal);
  void commit_eagerly(const Proposal& proposal, const JobOptions& before, size_t next_device);
  void announce_options(JobId job);
  void accept(const Proposal& proposal);
  void reject(const Proposal& proposal, const Error& failure);
  void refuse_guarantee(const Proposal& proposal);
  Result<> check_turns(JobId job, const Client* asking = nullptr, DeviceId device = {});

  // growing.cpp
  Result<Client*> client_of(const Session& session);
  Result<std::pair<Client*, DeviceId>> stake_of(const Session& session, const std::string& uuid);
  Result<> open_segment(const Asker& asker, const wire::OpenSegmentT& open);
  Result<> grow(const Asker& asker, const wire::GrowT& grow);
  void submit(PendingGrow pending, TimePoint since);
  void create(PendingGrow pending);
  void on_created(PendingGrow pending, Result<std::vector<UniqueFd>> fds);
  void fail(const PendingGrow& pending, Message reply);
  Result<> fetch(const Asker& asker, const wire::FetchT& fetch);
  void take_back(Client& client, const wire::ReturnT& returned);
  Result<> refuse_oversize(const Asker& asker, const wire::OversizeT& oversize);
  Result<> tell_room(const Asker& asker, const wire::GetRoomT& question);
  void cancel(const Session& session, RequestId request);
  void step(Client& client, const wire::StepT& step);
  void read_idle_hints(DeviceId device);

  // failing.cpp
  Failure describe_failure(const Client& client, DeviceId device, Cause cause, Bytes asked,
                           Bytes block, const std::string& detail, const std::string& segment);
  void record(const Failure& failure);
  // Explains a failure, counts it, and records it for `vrampool why`.
  Error record_failure(const Client& client, DeviceId device, Cause cause, Bytes asked,
                       Bytes block = {}, const std::string& detail = {},
                       const std::string& segment = {});
  // Answers it. If the client may yet recover, the record waits for its verdict.
  void refuse_growth(const PendingGrow& pending, Cause cause,
                     const Error& reason = {Status::out_of_memory, {}});
  void on_verdict(ClientId client, const wire::VerdictT& verdict);
  // No verdict will come.
  void record_undecided(ClientId client);

  // operators.cpp
  bool is_administrator(const Session& session) const;
  Result<std::vector<JobId>> jobs_to_change(const Session& session, const std::string& name,
                                            const std::string& user);
  Result<> answer_with_json(const Asker& asker, const std::string& json);
  Result<> tell_status(const Asker& asker);
  Result<> tell_failures(const Asker& asker, const wire::GetFailuresT& question);
  Result<> set_job(const Asker& asker, const wire::SetJobT& set);
  Result<> trim(const Asker& asker, const wire::TrimT& trim);
  void finish_trims(TimePoint now);

  EventLoop& loop_;
  Backend& backend_;
  PoolPolicy policy_;
  StateFolder state_;
  // Why it cannot be written, if so.
  std::string state_trouble_;
  Accounts accounts_{loop_, state_.accounts_file(), [this] {
                       apply_accounts();
                       settle();
                     }};
  const TimePoint started_ = Clock::now();
  // The addresses of named segments.
  Reservation window_;
  const PoolDevices devices_;
  Arbiter arbiter_;
  Roster roster_{arbiter_, devices_, policy_, accounts_};
  Recalls recalls_{roster_};
  NamedSegments named_;
  Reporter reporter_{arbiter_, roster_, named_, devices_};
  FailureLog failures_;
  std::string metrics_address_;
  std::function<void()> on_ready_;

  uint64_t last_job_number_ = state_.last_job_number();
  uint64_t last_ticket_ = 0;
  // Until then only clients that come back may join.
  TimePoint newcomers_from_;
  std::map<Ticket, PendingGrow> grows_;
  // Those that the driver is making, and whether they have been cancelled since.
  std::map<std::pair<const Session*, RequestId>, bool> creations_;
  // Those that were refused, until their client says whether it has recovered.
  std::map<ClientId, std::map<RequestId, Failure>> undecided_;
  std::map<Ticket, Proposal> proposals_;
  std::map<Ticket, PendingStart> starts_;
  std::vector<PendingTrim> trims_;
  // Clients with no connection, and since when. They stay until their lease's lock is gone.
  std::map<ClientId, TimePoint> absent_;
  std::map<ClientId, TimelineRange> turns_on_timeline_;

  TimePoint alarm_at_ = TimePoint::max();
  TimePoint next_second_ = started_ + 1s;
  TimePoint next_rotation_ = started_ + recent;
  Sessions sessions_;
};

}  // namespace vrampool
