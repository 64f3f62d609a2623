// The requests of `vrampool status`, `why`, `set` and `trim`.
#include <sys/mman.h>

#include <cerrno>

#include "base/text.hpp"
#include "daemon/report/json.hpp"
#include "daemon/report/privacy.hpp"
#include "daemon/server.hpp"

namespace vrampool {

bool Server::is_administrator(const Session& session) const {
  const auto group = accounts_.admin_group();
  return session.user.uid == 0 || session.user.uid == geteuid() ||
         (group && session.is_in_group(*group));
}

// With no name, all that the caller may change. With no user, the caller's own job comes first.
Result<std::vector<JobId>> Server::jobs_to_change(const Session& session, const std::string& name,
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
    if (job.user.uid == session.user.uid || is_administrator(session)) {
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

// A document can be larger than a message, so it travels as a file.
Result<> Server::answer_with_json(const Asker& asker, const std::string& json) {
  UniqueFd file{memfd_create("vrampool-json", MFD_CLOEXEC)};
  if (!file || pwrite(file.get(), json.data(), json.size(), 0) != std::ssize(json)) {
    return os_error(errno, "The daemon cannot write its answer");
  }
  Message reply{wire::DoneT{}};
  reply.fds.push_back(std::move(file));
  asker.answer(std::move(reply));
  return {};
}

Result<> Server::tell_status(const Asker& asker) {
  const Viewer viewer{asker.session->user.uid, is_administrator(*asker.session)};
  return answer_with_json(asker, status_json(shown_to(viewer, snapshot())));
}

Result<> Server::tell_failures(const Asker& asker, const wire::GetFailuresT& question) {
  const Viewer viewer{asker.session->user.uid, is_administrator(*asker.session)};
  return answer_with_json(asker,
                          failures_json(shown_to(viewer, failures_.records()), question.job));
}

Result<> Server::set_job(const Asker& asker, const wire::SetJobT& set) {
  TRY(check_name("job name", set.job));
  TRY_VALUE(jobs, jobs_to_change(*asker.session, set.job, set.user));
  JobOptions options;
  TRY(options.set_all(set.options));
  // An operator waits for idle chunks, and not for other jobs to end.
  propose({.asker = asker, .job = jobs[0], .options = options, .deadline = Clock::now()});
  return {};
}

Result<> Server::trim(const Asker& asker, const wire::TrimT& trim) {
  TRY_VALUE(jobs, jobs_to_change(*asker.session, trim.job, trim.user));
  PendingTrim pending{.asker = asker, .deadline = Clock::now() + reclaim_patience};
  for (const JobId job : jobs) {
    for (const ClientId id : ledger().job(job).clients) {
      const Client& client = roster_.client(id);
      for (const auto& [where, stake] : client.stakes) {
        if (!client.session || !ledger().held(id, where)) continue;
        // Trims must not fill the socket of a client that is stopped.
        client.session->send_if_possible(
            wire::ReclaimT{.device = device(where).info().uuid, .bytes = max_size.count()});
        pending.awaited.emplace(id, where);
      }
    }
  }
  trims_.push_back(std::move(pending));
  return {};
}

void Server::finish_trims(TimePoint now) {
  std::erase_if(trims_, [&](const PendingTrim& trim) {
    if (!trim.awaited.empty() && now < trim.deadline) return false;
    trim.asker.answer(wire::DoneT{});
    return true;
  });
}

}  // namespace vrampool
