// Requests that are refused. Each failure is counted, logged and recorded here, so that the
// metrics, the log and `vrampool why` agree.
#pragma once

#include "daemon/jobs/explainer.hpp"
#include "daemon/report/failure_log.hpp"
#include "daemon/report/reporter.hpp"

namespace vrampool {

class Failures final : public Explainer {
 public:
  Failures(Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster, Reporter& reporter,
           const Blockers& blockers, StateFolder& state);

  Error refuse(const Refusal& refusal) override;
  Error refuse_until_verdict(const Refusal& refusal, RequestId request) override;
  Error refuse_guarantee(ClientId client, const Admission& admission) override;

  // Oldest first.
  const std::deque<FailureRecord>& records() const { return log_.records(); }

 private:
  struct Failure {
    JobId job{};
    DeviceId device{};
    Cause cause{};
    FailureRecord record;

    Error error() const { return {Status::out_of_memory, record.message}; }
  };

  Failure describe(const Refusal& refusal);
  void record(const Failure& failure);
  void on_verdict(Session& session, const wire::VerdictT& verdict);
  // No verdict will come.
  void record_undecided(ClientId client);

  Arbiter& arbiter_;
  const Roster& roster_;
  Reporter& reporter_;
  const Blockers& blockers_;
  FailureLog log_;
  // Until their client says whether it has recovered.
  std::map<ClientId, std::map<RequestId, Failure>> undecided_;
};

}  // namespace vrampool
