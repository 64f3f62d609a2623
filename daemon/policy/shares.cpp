#include "daemon/policy/shares.hpp"

namespace vrampool::policy {

// The capacity, once the driver has freed what it owes and the jobs have made their contexts.
Bytes Shares::room() const {
  if (room_) return *room_;
  const DeviceAccount& totals = ledger_.device(device_);
  size_t contexts = std::ranges::count_if(
      totals.holders, [&](JobId job) { return ledger_.job_on(job, device_).has_yet_to_start(); });
  if (newcomer_ && !totals.holders.contains(*newcomer_)) ++contexts;
  const Bytes now = totals.capacity + totals.returning();
  const Bytes expected = totals.card.context * contexts;
  room_ =
      expected ? std::min(now, (totals.card.usable() + totals.returning()).beyond(expected)) : now;
  return *room_;
}

Bytes Shares::due(const Allowance& allowance) const {
  const Bytes size = ledger_.device(device_).size;
  if (!allowance.granule_of_share || room() >= size) return allowance.guarantee;
  const auto part =
      static_cast<__uint128_t>(allowance.guarantee.count()) * room().count() / size.count();
  const Bytes granule = allowance.granule_of_share;
  return std::max(Bytes{static_cast<uint64_t>(part)}.round_down(granule),
                  (allowance.guarantee / 2).round_up(granule));
}

Bytes Shares::excess(JobId job) const {
  const Allowance& allowance = ledger_.allowance(job, device_);
  const JobOnDevice& now = ledger_.job_on(job, device_);
  // An eager one's memory has been made, and holds against everything.
  if (job == newcomer_ || !allowance.granule_of_share || now.eager) return 0_B;
  return now.guarantee.beyond(due(allowance));
}

Bytes Shares::spare() const { return room().beyond(ledger_.device(device_).charged); }

Bytes Shares::relief() const {
  Bytes sum;
  for (const JobId job : ledger_.device(device_).holders) {
    const JobOnDevice& now = ledger_.job_on(job, device_);
    sum += now.charge() - std::max({now.held, now.claim, now.waking, now.guarantee - excess(job)});
  }
  return sum;
}

}  // namespace vrampool::policy
