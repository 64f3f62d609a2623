// `vrampool set` and `vrampool trim`.
#pragma once

#include "daemon/jobs/proposals.hpp"

namespace vrampool {

class Operators {
 public:
  Operators(Scheduler& scheduler, Dispatcher& dispatcher, const Ledger& ledger, Roster& roster,
            Proposals& proposals);

  // Answers those for which every client has given back what it can, or has had its time.
  void finish_trims(TimePoint now);
  TimePoint due() const;
  // The job of that name, if the caller may change it.
  Result<JobId> job_to_change(const Session& session, const std::string& name,
                              const std::string& user);

 private:
  struct Trim {
    Reply reply;
    std::set<std::pair<ClientId, DeviceId>> awaited;
    TimePoint deadline;
  };

  Result<> set_job(const Reply& reply, const wire::SetJobT& set);
  void on_set(const Reply& reply, Job& job, const JobOptions& changes);
  Result<> trim(const Reply& reply, const wire::TrimT& trim);
  void on_reclaimed(Session& session, const wire::ReclaimedT& reclaimed);
  Result<std::vector<JobId>> jobs_to_change(const Session& session, const std::string& name,
                                            const std::string& user);

  Scheduler& scheduler_;
  const Ledger& ledger_;
  Roster& roster_;
  Proposals& proposals_;
  // Oldest first.
  std::vector<Trim> trims_;
};

}  // namespace vrampool
