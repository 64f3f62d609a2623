// Guarantees that have been admitted and are not whole: a lower capacity or cap has cut them, they
// are shares that have given way, or the job has put a part into a named segment. Each comes back
// when its cause has gone.
#pragma once

#include "daemon/policy/pending_requests.hpp"
#include "daemon/policy/reclaimer.hpp"
#include "daemon/policy/shares.hpp"

namespace vrampool::policy {

class Guarantees {
 public:
  Guarantees(Ledger& ledger, Reclaimer& reclaimer) : ledger_(ledger), reclaimer_(reclaimer) {}

  // From now on the job is owed the guarantee of its terms.
  void admit(JobId job, DeviceId device, Bytes guarantee);
  void on_terms(JobId job);
  void cut_to_dues(const Shares& shares, DeviceId device);
  // For a job, and for a named segment's account.
  void remove_job(JobId job);

  // How much of the waiter's bytes could come out of the guarantee of the job that it is for.
  Bytes drawable(const Waiter& waiter) const;
  // The segment has just grown by what the job's guarantee gives up.
  void draw(JobId segment, JobId job, DeviceId device, Bytes bytes);

  // Raises what there is room for, and asks for the idle chunks that are in the way of the rest.
  void serve(Rounds& rounds);

 private:
  struct Draw {
    JobId segment{};
    JobId job{};
    DeviceId device{};
    Bytes bytes;
    // What the segment holds without it.
    Bytes base;
  };

  Bytes owed(JobId job, DeviceId device) const;
  Bytes short_of_due(JobId job, const Shares& shares, DeviceId device) const;
  void make_good(JobId job, Bytes rise, Round& round);

  Ledger& ledger_;
  Reclaimer& reclaimer_;
  std::set<JobId> admitted_;
  // Those of them that may be owed something.
  std::set<JobId> short_;
  std::vector<Draw> draws_;
};

}  // namespace vrampool::policy
