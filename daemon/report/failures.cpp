#include "daemon/report/failures.hpp"

#include "daemon/report/explain.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {

Failures::Failures(Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster, Reporter& reporter,
                   const Blockers& blockers, StateFolder& state)
    : arbiter_(arbiter),
      roster_(roster),
      reporter_(reporter),
      blockers_(blockers),
      log_(state.failures_file()) {
  dispatcher.add(this, &Failures::on_verdict);
  roster.client_absent.add([this](const Client& client) { record_undecided(client.id); });
  state.must_be_written.add([this] { log_.rewrite(); });
}

Error Failures::refuse(const Refusal& refusal) {
  const Failure failure = describe(refusal);
  record(failure);
  return failure.error();
}

Error Failures::refuse_until_verdict(const Refusal& refusal, RequestId request) {
  auto& undecided = undecided_[refusal.client];
  if (undecided.size() >= max_unanswered_requests) return refuse(refusal);
  const Failure failure = describe(refusal);
  undecided.emplace(request, failure);
  return failure.error();
}

Error Failures::refuse_guarantee(ClientId client, const Admission& admission) {
  const auto [device, obstacle] = blockers_.obstacle(admission);
  return refuse({.client = client,
                 .device = device,
                 .cause = Cause::guarantee,
                 .asked = admission.guarantee(device),
                 .detail = obstacle});
}

Failures::Failure Failures::describe(const Refusal& refusal) {
  const Client& client = roster_.client(refusal.client);
  const Job& job = roster_.job(client.job);
  const Terms& terms = arbiter_.ledger().job(job.id).terms;
  const DeviceList::Entry& device = roster_.devices()[refusal.device];
  const Card& card = arbiter_.ledger().device(refusal.device).card;
  const RefusedJob refused{refusal,
                           job.name,
                           job.user.uid,
                           device.size,
                           terms.devices[number(refusal.device)],
                           terms.wait,
                           terms.turns != Turns::none,
                           roster_.could_take_turns(job),
                           (card.outside + card.returning).beyond(card.context * card.contexts),
                           blockers_.guarantee_ahead(job.id, refusal.device, refusal.asked)};
  std::string message = explain(refused, reporter_.snapshot());
  return {job.id,
          refusal.device,
          refusal.cause,
          {std::time(nullptr), job.name, job.user.name, job.user.uid, client.pid, client.command,
           client.origin, device.uuid, cause_names[number(refusal.cause)], std::move(message)}};
}

void Failures::record(const Failure& failure) {
  const std::string& message = failure.record.message;
  arbiter_.count_failure(failure.job, failure.device, failure.cause);
  log_warning("{}", message.substr(0, message.find('\n')));
  log_.add(failure.record);
}

void Failures::on_verdict(Session& session, const wire::VerdictT& verdict) {
  if (!session.client) return;
  const auto entry = undecided_[*session.client].extract(RequestId{verdict.request});
  if (entry && !verdict.recovered) record(entry.mapped());
}

void Failures::record_undecided(ClientId client) {
  const auto entry = undecided_.extract(client);
  if (!entry) return;
  for (const auto& [request, failure] : entry.mapped()) record(failure);
}

}  // namespace vrampool
