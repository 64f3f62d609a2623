#include "daemon/jobs/proposals.hpp"

namespace vrampool {
namespace {

Error job_has_ended() { return {Status::not_found, "The job has ended."}; }

}  // namespace

Proposals::Proposals(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
                     Tickets& tickets, const PoolPolicy& policy, Explainer& explainer,
                     SetAside set_aside)
    : scheduler_(scheduler),
      arbiter_(arbiter),
      ledger_(arbiter.ledger()),
      roster_(roster),
      tickets_(tickets),
      policy_(policy),
      explainer_(explainer),
      set_aside_(std::move(set_aside)) {
  dispatcher.withdrawn.add([this](const Session& session, std::optional<RequestId> request) {
    if (!request) take_from_queue([&](const Queued& each) { return each.reply.is_to(session); });
  });
  roster.job_ended.add([this](JobId job) {
    const auto is_its = [job](const Queued& each) { return each.job == job; };
    for (const Proposal& each : take_from_queue(is_its)) each.reply.send(job_has_ended());
  });
}

// Runs again once the arbiter has admitted a higher guarantee, since the job may have changed.
void Proposals::propose(Proposal proposal) {
  Job& job = roster_.job(proposal.job);
  auto options = options_after(proposal);
  if (!options) return reject(proposal, options.error());

  Terms terms = terms_after(proposal, *options);
  // What the job has been promised is not asked for again, even while it is not whole.
  const auto rises = [&](DeviceId id) {
    const Allowance& asked = terms.devices[number(id)];
    Bytes promised = ledger_.job_on(job.id, id).guarantee;
    const auto count = [&](const Allowance& earlier) {
      // A share is no promise of as many bytes.
      if (earlier.granule_of_share && !asked.granule_of_share) return;
      promised = std::max(promised, earlier.guarantee);
    };
    count(ledger_.allowance(job.id, id));
    if (proposal.admitted && asked.granule_of_share) count(proposal.admitted->devices[number(id)]);
    return asked.guarantee > promised;
  };
  if (std::ranges::any_of(roster_.devices().ids(), rises)) {
    return queue(std::move(proposal), std::move(terms));
  }
  const JobOptions before = std::exchange(job.options, std::move(*options));
  if (proposal.joining) roster_.client(*proposal.joining).admitted = true;
  roster_.update_terms(job);
  commit_eagerly(proposal, before, 0);
}

Result<JobOptions> Proposals::options_after(const Proposal& proposal) const {
  const Job& job = roster_.job(proposal.job);
  const auto check = [&](const JobOptions& options, std::optional<ClientId> joining) {
    const auto seen = roster_.devices_seen(job, joining ? &roster_.client(*joining) : nullptr);
    return check_options(options, job.options, job.user, seen, policy_, roster_.devices());
  };
  // Only an operator replaces what the job has.
  JobOptions options = proposal.joining ? job.options : proposal.options;
  options.fill_in(proposal.joining ? proposal.options : job.options);
  if (options.given() != job.options.given()) {
    TRY(check(options, proposal.joining));
    if (options.takes_turns() && !job.options.takes_turns()) TRY(roster_.check_turns(job.id));
  }
  // An operator's must also suit the processes that are still queued.
  for (const auto& [ticket, queued] : queued_) {
    if (proposal.joining || queued.job != job.id || !queued.joining) continue;
    JobOptions admitted = options;
    admitted.fill_in(queued.options);
    TRY(check(admitted, queued.joining));
  }
  return options;
}

Terms Proposals::terms_after(const Proposal& proposal, const JobOptions& options) const {
  const Job& job = roster_.job(proposal.job);
  const Client* joining = proposal.joining ? &roster_.client(*proposal.joining) : nullptr;
  return resolve_terms(options, job.user, roster_.devices_seen(job, joining), policy_,
                       roster_.devices());
}

JobOptions Proposals::expected_options(const Job& job) const {
  JobOptions options = job.options;
  for (const auto& [ticket, queued] : queued_) {
    if (queued.job == job.id && queued.joining) options.fill_in(queued.options);
  }
  return options;
}

void Proposals::queue(Proposal proposal, Terms terms) {
  const Ticket ticket = tickets_.next();
  arbiter_.on_admission({ticket, proposal.job, terms, scheduler_.now(), proposal.deadline});
  tickets_.await(ticket, proposal.reply,
                 [this, ticket, terms = std::move(terms)](const Action& answer) {
                   Proposal answered = std::move(queued_.extract(ticket).mapped());
                   answered.admitted = terms;
                   if (std::holds_alternative<action::Admit>(answer))
                     return propose(std::move(answered));
                   refuse_guarantee(answered);
                 });
  const Caps caps = roster_.caps_of(proposal.job);
  queued_.emplace(ticket, Queued{std::move(proposal), caps});
}

std::vector<Proposal> Proposals::take_from_queue(
    const std::function<bool(const Queued&)>& is_meant) {
  std::vector<Proposal> taken;
  std::erase_if(queued_, [&](const auto& entry) {
    if (!is_meant(entry.second)) return false;
    tickets_.cancel(entry.first);
    taken.push_back(entry.second);
    return true;
  });
  return taken;
}

void Proposals::propose_again(const std::function<bool(const Proposal&)>& is_outdated) {
  propose_each(take_from_queue(is_outdated));
}

void Proposals::follow_caps() {
  propose_each(take_from_queue(
      [this](const Queued& each) { return each.caps != roster_.caps_of(each.job); }));
}

void Proposals::propose_each(std::vector<Proposal> proposals) {
  for (Proposal& proposal : proposals) {
    // The refusal of an earlier one can have ended the job.
    if (roster_.jobs().contains(proposal.job)) {
      propose(std::move(proposal));
    } else {
      proposal.reply.send(job_has_ended());
    }
  }
}

// Makes the memory of an eager guarantee, one device after another, and then accepts.
void Proposals::commit_eagerly(const Proposal& proposal, const JobOptions& before,
                               uint32_t next_device) {
  const auto& ids = roster_.devices().ids();
  const auto unmade = std::find_if(ids.begin() + next_device, ids.end(), [&](DeviceId id) {
    const JobOnDevice& there = ledger_.job_on(proposal.job, id);
    return there.eager && there.guarantee > there.held;
  });
  if (unmade == ids.end()) {
    if (!proposal.options.given().empty()) roster_.announce_options(proposal.job);
    return proposal.on_accepted();
  }
  const auto then = [this, proposal, before, id = *unmade](const Result<>& made) {
    if (!roster_.jobs().contains(proposal.job)) return proposal.reply.send(job_has_ended());
    if (proposal.joining && proposal.reply.session().client != proposal.joining) return;
    if (made) return commit_eagerly(proposal, before, number(id) + 1);
    const Error failure = explainer_.refuse({.client = client_to_name(proposal),
                                             .device = id,
                                             .cause = Cause::driver,
                                             .asked = ledger_.job_on(proposal.job, id).guarantee,
                                             .detail = made.error().message});
    roster_.job(proposal.job).options = before;
    reject(proposal, failure);
  };
  set_aside_(*unmade, ledger_.job(proposal.job).terms.wait, then);
}

void Proposals::reject(const Proposal& proposal, const Error& failure) {
  proposal.reply.send(failure);
  if (proposal.joining) return roster_.remove_client(*proposal.joining);
  // Takes back a guarantee that was admitted for it.
  roster_.update_terms(roster_.job(proposal.job));
}

void Proposals::refuse_guarantee(const Proposal& proposal) {
  const auto options = options_after(proposal);
  if (!options) return reject(proposal, options.error());
  const Admission admission{.job = proposal.job, .terms = terms_after(proposal, *options)};
  reject(proposal, explainer_.refuse_guarantee(client_to_name(proposal), admission));
}

// A failure's record names a process.
ClientId Proposals::client_to_name(const Proposal& proposal) const {
  return proposal.joining.value_or(*ledger_.job(proposal.job).clients.begin());
}

}  // namespace vrampool
