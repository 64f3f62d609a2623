#include "daemon/policy/precedence.hpp"

namespace vrampool::policy {

const Admission* Precedence::ahead_of(JobId job, DeviceId device, Bytes bytes) const {
  const std::optional<Admission>& front = admissions_.front(device);
  if (!front || job <= front->job || passed_.contains(job) ||
      ledger_.terms(job).priority > front->terms.priority) {
    return nullptr;
  }
  const Bytes more = bytes.beyond(ledger_.job_on(job, device).unused_guarantee());
  const Bytes spare = ledger_.device(device).capacity.beyond(front->guarantee(device));
  return more && held_by_later_jobs(*front, device) + more > spare ? &*front : nullptr;
}

const Admission* Precedence::ahead_of(const Waiter& waiter) const {
  return ahead_of(waiter.blocked_job, waiter.device, waiter.bytes);
}

bool Precedence::may_pass_in_the_end(const Waiter& waiter, const Admission& ahead) const {
  if (ledger_.job_on(waiter.blocked_job, waiter.device).held) return true;
  return std::ranges::any_of(ledger_.devices(), [&](DeviceId device) {
    const DeviceAccount& totals = ledger_.device(device);
    const Bytes stays = totals.committed - ledger_.job_on(ahead.job, device).committed() -
                        held_by_later_jobs(ahead, device) - ledger_.cached(device);
    return ahead.guarantee(device) > totals.capacity.beyond(stays);
  });
}

// A named segment may never end, and so counts with what was there before.
Bytes Precedence::held_by_later_jobs(const Admission& admission, DeviceId device) const {
  const std::set<JobId>& holders = ledger_.device(device).holders;
  Bytes sum;
  for (auto job = holders.upper_bound(admission.job); job != holders.end(); ++job) {
    if (!ledger_.terms(*job).named) sum += ledger_.job_on(*job, device).committed();
  }
  return sum;
}

}  // namespace vrampool::policy
