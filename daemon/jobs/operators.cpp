#include "daemon/jobs/operators.hpp"

#include "base/text.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {

Operators::Operators(Scheduler& scheduler, Dispatcher& dispatcher, const Ledger& ledger,
                     Roster& roster, Proposals& proposals)
    : scheduler_(scheduler), ledger_(ledger), roster_(roster), proposals_(proposals) {
  dispatcher.add(this, &Operators::set_job, Cost::growing);
  dispatcher.add(this, &Operators::trim, Cost::growing);
  dispatcher.add(this, &Operators::on_reclaimed);
}

// With no name, all that the caller may change. With no user, the caller's own job comes first.
Result<std::vector<JobId>> Operators::jobs_to_change(const Session& session,
                                                     const std::string& name,
                                                     const std::string& user) {
  if (const Job* own = user.empty() ? roster_.find_job(session.user.uid, name) : nullptr) {
    return std::vector{own->id};
  }
  std::vector<JobId> found;
  for (const auto& [id, job] : roster_.jobs()) {
    if ((!name.empty() && job.name != name) ||
        (!user.empty() && user != job.user.name && user != std::to_string(job.user.uid))) {
      continue;
    }
    if (job.user.uid == session.user.uid || roster_.is_administrator(session)) {
      found.push_back(id);
    } else if (!name.empty() || !user.empty()) {
      return error(Status::denied, "Job {} belongs to {}. Ask them, or an administrator.",
                   quote(job.name), job.user.name);
    }
  }
  if (name.empty() || found.size() == 1) return found;
  if (found.empty()) {
    return error(Status::not_found, "There is no job {}{}. `vrampool status` lists the jobs.",
                 quote(name), user.empty() ? "" : " of user " + quote(user));
  }
  return error(Status::invalid_argument, "{} users have a job {}. Choose one with --user.",
               found.size(), quote(name));
}

Result<JobId> Operators::job_to_change(const Session& session, const std::string& name,
                                       const std::string& user) {
  TRY(check_name("job name", name));
  TRY_VALUE(jobs, jobs_to_change(session, name, user));
  return jobs.front();
}

Result<> Operators::set_job(const Reply& reply, const wire::SetJobT& set) {
  TRY_VALUE(job, job_to_change(reply.session(), set.job, set.user));
  JobOptions changes;
  TRY(changes.set_all(set.options));
  const auto on_accepted = [this, reply, id = job, changes] {
    on_set(reply, roster_.job(id), changes);
  };
  // An operator waits for idle chunks, and not for other jobs to end.
  proposals_.propose({.reply = reply,
                      .job = job,
                      .options = changes,
                      .deadline = scheduler_.now(),
                      .on_accepted = on_accepted});
  return {};
}

void Operators::on_set(const Reply& reply, Job& job, const JobOptions& changes) {
  const auto& changed = changes.given();
  job.changed_by_set = true;
  for (const auto& [key, value] : changed) job.keys_of_command.erase(key);
  log_info("{} changed the options of job {} of {}.", reply.session().user.name, quote(job.name),
           job.user.name);
  reply.send(wire::DoneT{});
  // A process that is queued for the job's guarantee would lose its place, so only if need be.
  if (!changed.contains("guarantee") && !changed.contains("priority")) return;
  proposals_.propose_again(
      [id = job.id](const Proposal& each) { return each.job == id && each.joining; });
}

Result<> Operators::trim(const Reply& reply, const wire::TrimT& trim) {
  TRY_VALUE(jobs, jobs_to_change(reply.session(), trim.job, trim.user));
  Trim pending{.reply = reply, .deadline = scheduler_.now() + reclaim_patience};
  for (const JobId job : jobs) {
    for (const ClientId id : ledger_.job(job).clients) {
      const Client& client = roster_.client(id);
      for (const auto& [device, there] : client.devices) {
        if (!client.session || !ledger_.held(id, device)) continue;
        // Trims must not fill the socket of a client that is stopped.
        client.session->send_if_possible(
            wire::ReclaimT{.device = roster_.devices()[device].uuid, .bytes = max_size.count()});
        pending.awaited.emplace(id, device);
      }
    }
  }
  trims_.push_back(std::move(pending));
  return {};
}

void Operators::on_reclaimed(Session& session, const wire::ReclaimedT& reclaimed) {
  const auto device = roster_.devices().find(reclaimed.device);
  if (!session.client || !device) return;
  for (Trim& each : trims_) each.awaited.erase({*session.client, *device});
}

void Operators::finish_trims(TimePoint now) {
  std::erase_if(trims_, [&](const Trim& each) {
    if (!each.awaited.empty() && now < each.deadline) return false;
    each.reply.send(wire::DoneT{});
    return true;
  });
}

TimePoint Operators::due() const {
  return trims_.empty() ? TimePoint::max() : trims_.front().deadline;
}

}  // namespace vrampool
