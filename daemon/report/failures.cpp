#include "daemon/report/failures.hpp"

#include "daemon/report/explain.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"
#include "daemon/system/processes.hpp"

namespace vrampool {

Failures::Failures(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
                   Reporter& reporter, const Blockers& blockers, StateFolder& state)
    : scheduler_(scheduler),
      arbiter_(arbiter),
      roster_(roster),
      reporter_(reporter),
      blockers_(blockers),
      log_(state.failures_file()) {
  dispatcher.add(this, &Failures::on_verdict);
  roster.client_absent.add([this](Client& client) { on_absent(client); });
  state.must_be_written.add([this] { log_.rewrite(); });
}

Error Failures::refuse(const Refusal& refusal) {
  const Failure failure = describe(refusal);
  count(failure);
  log_.add(failure.record);
  return failure.error();
}

Error Failures::refuse_block(const Refusal& refusal, std::optional<RequestId> request) {
  const Failure failure = describe(refusal);
  if (request && undecided_[refusal.client].size() < max_unanswered_requests) {
    undecided_[refusal.client].emplace(*request, failure);
  } else {
    follow(refusal.client, failure);
  }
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
  Client& client = roster_.client(refusal.client);
  const Job& job = roster_.job(client.job);
  const Terms& terms = arbiter_.ledger().job(job.id).terms;
  const DeviceList::Entry& device = roster_.devices()[refusal.device];
  const bool is_counter = arbiter_.ledger().role(client.id).counter;
  const Card& card = arbiter_.ledger().device(refusal.device).card;
  const RefusedJob refused{refusal,
                           job.name,
                           job.user.uid,
                           device.size,
                           terms.devices[number(refusal.device)],
                           arbiter_.ledger().wait_of(client.id),
                           terms.turns != Turns::none && !is_counter,
                           roster_.could_take_turns(job) && !is_counter,
                           (card.outside + card.returning).beyond(card.context * card.contexts),
                           blockers_.guarantee_ahead(job.id, refusal.device, refusal.asked),
                           arbiter_.was_spared_a_wait(client.id, refusal.device),
                           is_counter,
                           roster_.policy().pause_after};
  std::string message = explain(refused, reporter_.snapshot());
  return {job.id,
          refusal.device,
          refusal.cause,
          {std::time(nullptr), job.name, job.user.name, job.user.uid, client.pid, client.command,
           client.origin, device.uuid, cause_names[number(refusal.cause)], std::move(message)},
          doings_of(client)};
}

void Failures::count(const Failure& failure) {
  const std::string& message = failure.record.message;
  arbiter_.count_failure(failure.job, failure.device, failure.cause);
  log_warning("{}", message.substr(0, message.find('\n')));
}

// ---- Blocks, which a process may do without

void Failures::on_verdict(Session& session, const wire::VerdictT& verdict) {
  if (!session.client) return;
  const auto entry = undecided_[*session.client].extract(RequestId{verdict.request});
  if (entry && !verdict.recovered) follow(*session.client, std::move(entry.mapped()));
}

void Failures::follow(ClientId client, Failure failure) {
  Refused& refused = refused_[client];
  refused.probes.on_refusal(failure.doings, scheduler_.now());
  failure.record.refusals = ++refused.refusals;
  refused.of_latest = log_.add(failure.record, refused.of_latest);
  refused.latest = std::move(failure);
}

void Failures::review() {
  for (auto& [client, refused] : refused_) {
    if (!refused.latest) continue;
    const bool recovered = refused.probes.has_gone_on(doings_of(roster_.client(client)));
    log_.set_recovered(refused.of_latest, recovered);
    if (scheduler_.now() >= refused.probes.due()) conclude(refused, recovered);
  }
  log_.flush();
}

void Failures::conclude(Refused& refused, bool recovered) {
  log_.set_recovered(refused.of_latest, recovered);
  if (!recovered) {
    count(*refused.latest);
    log_.remove(std::exchange(refused.of_last_failure, std::exchange(refused.of_latest, {})));
    refused.refusals = 0;
  }
  refused.latest.reset();
  refused.probes = {};
}

void Failures::on_absent(Client& client) {
  // No verdict will come.
  if (const auto undecided = undecided_.extract(client.id)) {
    for (const auto& [request, failure] : undecided.mapped()) follow(client.id, failure);
  }
  const auto entry = refused_.extract(client.id);
  if (!entry || !entry.mapped().latest) return;
  Refused& refused = entry.mapped();
  const Doings doings = doings_of(client);
  const Exit exit = client.devices.at(refused.latest->device).sample.exit;
  conclude(refused, refused.probes.has_ended_well(doings, exit));
  log_.flush();
}

Doings Failures::doings_of(Client& client) {
  Doings doings{.cpu_time = cpu_time_of(client.pid)};
  for (const auto& [device, there] : client.devices) {
    doings.allocations += roster_.sample(client, device).allocations;
  }
  return doings;
}

}  // namespace vrampool
