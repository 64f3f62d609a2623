// Requests that are refused. Each is recorded here, and each that turns out a failure is counted
// and logged, so that the metrics, the log and `vrampool why` agree.
#pragma once

#include "daemon/jobs/explainer.hpp"
#include "daemon/report/failure_log.hpp"
#include "daemon/report/probes.hpp"
#include "daemon/report/reporter.hpp"

namespace vrampool {

class Failures final : public Explainer {
 public:
  Failures(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
           Reporter& reporter, const Blockers& blockers, StateFolder& state);

  Error refuse(const Refusal& refusal) override;
  Error refuse_block(const Refusal& refusal, std::optional<RequestId> request) override;
  Error refuse_guarantee(ClientId client, const Admission& admission) override;

  // Sees what the processes that were refused a block have done since. Call it each second.
  void review();
  // Oldest first.
  std::deque<FailureRecord> records() const { return log_.records(); }

 private:
  struct Failure {
    JobId job{};
    DeviceId device{};
    Cause cause{};
    FailureRecord record;
    // Its process's, by then.
    Doings doings;

    Error error() const { return {Status::out_of_memory, record.message}; }
  };

  // A process that has been refused blocks. It has two records at most, so it pushes out nobody's.
  struct Refused {
    // While it is open whether the latest was a failure.
    std::optional<Failure> latest;
    Probes probes;
    FailureLog::Serial of_latest{};
    FailureLog::Serial of_last_failure{};
    // Those that the record `of_latest` stands for.
    uint64_t refusals = 0;
  };

  Failure describe(const Refusal& refusal);
  void count(const Failure& failure);
  void follow(ClientId client, Failure failure);
  void conclude(Refused& refused, bool recovered);
  void on_verdict(Session& session, const wire::VerdictT& verdict);
  void on_absent(Client& client);
  Doings doings_of(Client& client);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  Roster& roster_;
  Reporter& reporter_;
  const Blockers& blockers_;
  FailureLog log_;
  // Until their client says whether it has recovered.
  std::map<ClientId, std::map<RequestId, Failure>> undecided_;
  std::map<ClientId, Refused> refused_;
};

}  // namespace vrampool
