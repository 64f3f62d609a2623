// Keeps the jobs that came after a queued guarantee out of the room that it waits for.
#pragma once

#include "daemon/policy/admissions.hpp"

namespace vrampool::policy {

class Precedence {
 public:
  Precedence(const Ledger& ledger, const Admissions& admissions)
      : ledger_(ledger), admissions_(admissions) {}

  // The queued guarantee whose room `job` would take with `bytes` more, or null.
  const Admission* ahead_of(JobId job, DeviceId device, Bytes bytes) const;
  const Admission* ahead_of(const Waiter& waiter) const;
  // Whether the waiter gets that room once its wait is over. If only later jobs are left in the
  // guarantee's way, no new one does, or there might never be an end of them.
  bool may_pass_in_the_end(const Waiter& waiter, const Admission& ahead) const;

  // The job is not held up again: it frees nothing until it has run to its end.
  void let_pass(JobId job) { passed_.insert(job); }
  void remove_job(JobId job) { passed_.erase(job); }

 private:
  Bytes held_by_later_jobs(const Admission& admission, DeviceId device) const;

  const Ledger& ledger_;
  const Admissions& admissions_;
  std::set<JobId> passed_;
};

}  // namespace vrampool::policy
