#include "daemon/policy/guarantees.hpp"

namespace vrampool::policy {

void Guarantees::admit(JobId job, DeviceId device, Bytes guarantee) {
  ledger_.raise_guarantee(job, device, guarantee);
  admitted_.insert(job);
  short_.insert(job);
}

void Guarantees::on_terms(JobId job) {
  if (admitted_.contains(job)) short_.insert(job);
}

void Guarantees::cut_to_dues(const Shares& shares, DeviceId device) {
  // No holder leaves the set, since a due is never 0.
  for (const JobId job : ledger_.device(device).holders) {
    const Bytes excess = shares.excess(job);
    if (!excess) continue;
    ledger_.lower_guarantee(job, device, excess);
    short_.insert(job);
  }
}

void Guarantees::remove_job(JobId job) {
  admitted_.erase(job);
  short_.erase(job);
  std::erase_if(draws_, [&](const Draw& draw) {
    if (draw.segment == job) short_.insert(draw.job);
    return draw.job == job || draw.segment == job;
  });
}

Bytes Guarantees::drawable(const Waiter& waiter) const {
  if (!waiter.on_behalf_of) return 0_B;
  const JobOnDevice& own = ledger_.job_on(waiter.blocked_job, waiter.device);
  return std::min(waiter.bytes, own.guarantee.beyond(std::max(own.held, own.claim)));
}

void Guarantees::draw(JobId segment, JobId job, DeviceId device, Bytes bytes) {
  if (!bytes) return;
  ledger_.lower_guarantee(job, device, bytes);
  draws_.push_back({segment, job, device, bytes, ledger_.job_on(segment, device).held - bytes});
}

void Guarantees::serve(Rounds& rounds) {
  // A growth that the driver refuses is taken back.
  std::erase_if(draws_, [&](const Draw& draw) {
    if (ledger_.job_on(draw.segment, draw.device).held > draw.base) return false;
    short_.insert(draw.job);
    return true;
  });
  for (Round& round : rounds) {
    const Shares shares{ledger_, round.device};
    const DeviceAccount& totals = ledger_.device(round.device);
    if (totals.committed > std::max(totals.held, totals.capacity + totals.returning())) {
      cut_to_dues(shares, round.device);
    }
    for (const JobId job : short_) make_good(job, short_of_due(job, shares, round.device), round);
    for (const JobId job : short_) {
      const Bytes granule = ledger_.allowance(job, round.device).granule_of_share;
      const Bytes rest = granule ? owed(job, round.device) : 0_B;
      if (rest) make_good(job, std::min(rest, shares.spare().round_down(granule)), round);
    }
  }
  std::erase_if(short_, [&](JobId job) {
    return std::ranges::none_of(ledger_.devices(), [&](DeviceId id) { return !!owed(job, id); });
  });
}

Bytes Guarantees::owed(JobId job, DeviceId device) const {
  Bytes given = ledger_.job_on(job, device).guarantee;
  for (const Draw& draw : draws_) {
    if (draw.job == job && draw.device == device) given += draw.bytes;
  }
  return ledger_.allowance(job, device).guarantee.beyond(given);
}

Bytes Guarantees::short_of_due(JobId job, const Shares& shares, DeviceId device) const {
  const Allowance& allowance = ledger_.allowance(job, device);
  const Bytes whole = owed(job, device);
  return whole ? whole.beyond(allowance.guarantee.beyond(shares.due(allowance))) : 0_B;
}

void Guarantees::make_good(JobId job, Bytes rise, Round& round) {
  const DeviceId device = round.device;
  if (!rise) return;
  const JobOnDevice& own = ledger_.job_on(job, device);
  const Bytes guaranteed = ledger_.user(ledger_.job(job).user, device).guaranteed;
  const Bytes under_cap = ledger_.allowance(job, device).user_guarantee.beyond(guaranteed);
  const Bytes wanted = std::min(own.guarantee + std::min(rise, under_cap),
                                own.held + ledger_.under_user_cap(job, device));
  const Bytes missing = ledger_.shortfall(job, device, wanted);
  ledger_.raise_guarantee(job, device,
                          std::min(wanted, std::max(own.charge(), wanted.beyond(missing))));
  round.sums = {};
  if (missing) reclaimer_.reclaim(job, Donors::other_jobs, missing, round);
}

}  // namespace vrampool::policy
