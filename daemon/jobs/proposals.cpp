// How a job's options change, whether a client brings them or an operator sets them.
#include "base/text.hpp"
#include "daemon/server.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {

Result<JobOptions> Server::options_after(const Proposal& proposal) {
  const Job& job = roster_.job(proposal.job);
  // Only an operator replaces what the job has.
  JobOptions options = proposal.joining ? job.options : proposal.options;
  options.fill_in(proposal.joining ? proposal.options : job.options);
  // What the job has already is not held against a newcomer, even if the caps have fallen since.
  if (options.given() != job.options.given()) {
    const Client* joining = proposal.joining ? &roster_.client(*proposal.joining) : nullptr;
    TRY(check_options(options, job.user, roster_.devices_seen(job, joining), policy_, devices_));
    if (options.takes_turns() && !job.options.takes_turns()) TRY(check_turns(job.id));
  }
  // An operator's must also suit the processes that are still queued.
  for (const auto& [ticket, queued] : proposals_) {
    if (proposal.joining || queued.job != job.id || !queued.joining) continue;
    JobOptions admitted = options;
    admitted.fill_in(queued.options);
    TRY(check_options(admitted, job.user,
                      roster_.devices_seen(job, &roster_.client(*queued.joining)), policy_,
                      devices_));
  }
  return options;
}

// Runs again once the arbiter has admitted a higher guarantee, since the job may have changed.
void Server::propose(Proposal proposal) {
  Job& job = roster_.job(proposal.job);
  Client* joining = proposal.joining ? &roster_.client(*proposal.joining) : nullptr;
  auto options = options_after(proposal);
  if (!options) return reject(proposal, options.error());

  Terms terms =
      resolve_terms(*options, job.user, roster_.devices_seen(job, joining), policy_, devices_);
  const bool rises = std::ranges::any_of(device_ids(devices_.size()), [&](DeviceId id) {
    return terms.devices[number(id)].guarantee > ledger().job_on(job.id, id).guarantee;
  });
  if (rises) {
    const Ticket ticket{++last_ticket_};
    arbiter_.on_admission({ticket, job.id, std::move(terms), Clock::now(), proposal.deadline});
    proposals_.emplace(ticket, std::move(proposal));
    return;
  }
  const JobOptions before = std::exchange(job.options, std::move(*options));
  if (joining != nullptr) joining->admitted = true;
  roster_.update_terms(job);
  commit_eagerly(proposal, before, 0);
}

void Server::propose_again(const std::function<bool(const Proposal&)>& is_outdated) {
  std::vector<Proposal> outdated;
  std::erase_if(proposals_, [&](const auto& entry) {
    if (!is_outdated(entry.second)) return false;
    arbiter_.cancel(entry.first, Clock::now());
    outdated.push_back(entry.second);
    return true;
  });
  for (Proposal& proposal : outdated) {
    // The refusal of an earlier one can have ended the job.
    if (roster_.jobs().contains(proposal.job)) {
      propose(std::move(proposal));
    } else {
      proposal.asker.answer(error(Status::not_found, "The job has ended."));
    }
  }
}

// Makes the memory of an eager guarantee, one device after another, and then accepts.
void Server::commit_eagerly(const Proposal& proposal, const JobOptions& before,
                            size_t next_device) {
  const auto& on_devices = ledger().job(proposal.job).on_devices;
  const auto on_device = std::find_if(
      on_devices.begin() + static_cast<ptrdiff_t>(next_device), on_devices.end(),
      [](const JobOnDevice& each) { return each.eager && each.guarantee > each.held; });
  if (on_device == on_devices.end()) return accept(proposal);

  const DeviceId id{static_cast<uint32_t>(on_device - on_devices.begin())};
  const auto then = [this, proposal, before, id](const Result<>& made) {
    if (!roster_.jobs().contains(proposal.job)) {
      return proposal.asker.answer(error(Status::not_found, "The job has ended."));
    }
    if (proposal.joining && proposal.asker.session->client != proposal.joining) return;
    if (made) {
      commit_eagerly(proposal, before, number(id) + 1);
    } else {
      const Error failure = record_failure(
          roster_.client(proposal.joining.value_or(*ledger().job(proposal.job).clients.begin())),
          id, Cause::driver, ledger().job_on(proposal.job, id).guarantee, 0_B,
          made.error().message);
      roster_.job(proposal.job).options = before;
      reject(proposal, failure);
    }
    settle();
  };
  device(id).keep_ballast(arbiter_.ballast(id), ledger().job(proposal.job).terms.wait, then);
}

void Server::announce_options(JobId job) {
  for (const ClientId id : ledger().job(job).clients) {
    (void)roster_.write_lease(roster_.client(id));
    send_policy(roster_.client(id));
  }
}

void Server::accept(const Proposal& proposal) {
  Job& job = roster_.job(proposal.job);
  if (!proposal.options.given().empty()) announce_options(job.id);
  if (!proposal.joining) {
    const auto& changed = proposal.options.given();
    job.changed_by_set = true;
    for (const auto& [key, value] : changed) job.keys_of_command.erase(key);
    log_info("{} changed the options of job {} of {}.", proposal.asker.session->user.name,
             quote(job.name), job.user.name);
    proposal.asker.answer(wire::DoneT{});
    // A process that is queued for the job's guarantee would lose its place, so only if need be.
    if (!changed.contains("guarantee") && !changed.contains("priority")) return;
    return propose_again(
        [id = job.id](const Proposal& each) { return each.job == id && each.joining; });
  }
  await_room(roster_.client(*proposal.joining), proposal.asker);
}

void Server::reject(const Proposal& proposal, const Error& failure) {
  proposal.asker.answer(failure);
  if (proposal.joining) return remove_client(*proposal.joining);
  // Takes back a guarantee that was admitted for it.
  roster_.update_terms(roster_.job(proposal.job));
}

void Server::refuse_guarantee(const Proposal& proposal) {
  const Job& job = roster_.job(proposal.job);
  const Client& client =
      roster_.client(proposal.joining.value_or(*ledger().job(job.id).clients.begin()));
  const auto options = options_after(proposal);
  if (!options) return reject(proposal, options.error());
  const Admission admission{
      .job = job.id,
      .terms =
          resolve_terms(*options, job.user, roster_.devices_seen(job, &client), policy_, devices_)};
  const auto [id, obstacle] = reporter_.obstacle(admission);
  reject(proposal, record_failure(client, id, Cause::guarantee,
                                  admission.terms.devices[number(id)].guarantee, 0_B, obstacle));
}

// Ranks that gave up their turns on their own would hang in their collectives.
Result<> Server::check_turns(JobId job, const Client* asking, DeviceId device) {
  std::set<std::pair<ClientId, DeviceId>> users;
  if (asking != nullptr) users.emplace(asking->id, device);
  for (const ClientId id : ledger().job(job).clients) {
    const Client& client = roster_.client(id);
    for (const auto& [where, stake] : client.stakes) {
      if (client.session &&
          (stake.inherited || !stake.chunks.empty() || arbiter_.turn_holders(where).contains(id))) {
        users.emplace(id, where);
      }
    }
  }
  if (users.size() <= 1) return {};
  return error(Status::unsupported,
               "A peak is for a job with one process on one GPU, and job {} uses more: ranks that "
               "took turns would hang in their collectives. Give it a guarantee instead of a peak.",
               quote(roster_.job(job).name));
}

}  // namespace vrampool
