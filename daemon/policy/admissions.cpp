#include "daemon/policy/admissions.hpp"

namespace vrampool::policy {
namespace {

Bytes guarantee_of(const Admission& admission, DeviceId device) {
  return admission.terms.devices[number(device)].guarantee;
}

}  // namespace

bool Admissions::any_waits(DeviceId device) const {
  return std::ranges::any_of(queue_, [&](const Admission& each) { return !!rise(each, device); });
}

bool Admissions::cancel(Ticket ticket) {
  return std::erase_if(queue_, [&](const Admission& each) { return each.ticket == ticket; }) != 0;
}

void Admissions::drop(JobId job) {
  std::erase_if(queue_, [&](const Admission& each) { return each.job == job; });
}

void Admissions::serve(Rounds& rounds, TimePoint now) {
  std::ranges::sort(queue_, {}, [](const Admission& each) {
    return std::pair{-each.terms.priority, each.ticket};
  });
  for (auto admission = queue_.begin(); admission != queue_.end();) {
    if (serve(*admission, rounds, now)) {
      admission = queue_.erase(admission);
      for (Round& round : rounds) round.sums = {};
    } else {
      ++admission;
    }
  }
}

// True if it has been answered.
bool Admissions::serve(const Admission& admission, Rounds& rounds, TimePoint now) {
  const JobId job = admission.job;
  const bool allowed = is_allowed(admission);
  bool by_reclaim = allowed;
  bool by_yield = allowed;
  Duration grace = allowed ? driver_patience : 0s;
  std::vector<std::pair<Round*, Bytes>> shortfalls;
  for (Round& round : rounds) {
    const DeviceId device = round.device;
    if (!rise(admission, device)) continue;
    const Bytes wanted = guarantee_of(admission, device) + lost_to_contexts(job, device);
    const Bytes missing = ledger_.shortfall(job, device, wanted);
    if (!missing) continue;
    by_reclaim = by_reclaim && reclaimer_.reclaimable(job, Donors::other_jobs, round) >= missing;
    by_yield = by_yield && turns_.freed_by_yields(job, round) >= missing;
    grace = std::min(grace, ledger_.device(device).grace_for_driver(missing));
    shortfalls.emplace_back(&round, missing);
  }

  if (allowed && shortfalls.empty()) {
    for (const DeviceId device : ledger_.devices()) {
      ledger_.raise_guarantee(job, device, guarantee_of(admission, device));
    }
    actions_.emplace_back(action::Admit{admission.ticket});
    return true;
  }
  if (by_reclaim) grace = std::max(grace, reclaim_patience);
  if (now - grace >= admission.deadline) {
    actions_.emplace_back(action::Refuse{admission.ticket, Cause::guarantee});
    return true;
  }
  for (const auto& [round, missing] : shortfalls) {
    if (by_reclaim) {
      reclaimer_.reclaim_in_order(job, Donors::other_jobs, missing, *round);
    } else {
      round->wants_yield |= by_yield;
    }
  }
  return false;
}

Bytes Admissions::rise(const Admission& admission, DeviceId device) const {
  return guarantee_of(admission, device).beyond(ledger_.job_on(admission.job, device).guarantee);
}

// Whether room is all that it needs. It is an element of the queue.
bool Admissions::is_allowed(const Admission& admission) const {
  return std::none_of(queue_.data(), &admission,
                      [&](const Admission& earlier) { return would_starve(earlier, admission); }) &&
         std::ranges::all_of(ledger_.devices(),
                             [&](DeviceId device) { return is_under_caps(admission, device); });
}

bool Admissions::is_under_caps(const Admission& admission, DeviceId device) const {
  if (!rise(admission, device)) return true;
  const Allowance& wanted = admission.terms.devices[number(device)];
  const UserAccount user = ledger_.user(ledger_.job(admission.job).user, device);
  const Bytes extra = wanted.guarantee.beyond(ledger_.job_on(admission.job, device).committed());
  return user.guaranteed + rise(admission, device) <= wanted.user_guarantee &&
         (!extra || user.charged + extra <= wanted.user_limit);
}

// A later guarantee may go first, so long as the earlier one will still fit once the jobs that
// were there before it have ended.
bool Admissions::would_starve(const Admission& earlier, const Admission& later) const {
  if (earlier.job == later.job) return false;
  return std::ranges::any_of(ledger_.devices(), [&](DeviceId device) {
    if (!rise(earlier, device) || !rise(later, device)) return false;
    Bytes needed = guarantee_of(earlier, device) + rise(later, device);
    for (const JobId holder : ledger_.device(device).holders) {
      if (holder > earlier.job) needed += ledger_.job_on(holder, device).guarantee;
    }
    return needed > ledger_.device(device).size;
  });
}

// By how much the capacity will fall when the other jobs with guarantees have made their contexts.
Bytes Admissions::lost_to_contexts(JobId job, DeviceId device) const {
  const DeviceAccount& totals = ledger_.device(device);
  const auto has_yet_to_start = [&](JobId other) {
    const JobOnDevice& theirs = ledger_.job_on(other, device);
    return other != job && theirs.guarantee && !theirs.held && theirs.activity.grants == 0;
  };
  const Card& card = totals.card;
  const Bytes contexts = card.context * std::ranges::count_if(totals.holders, has_yet_to_start);
  return contexts ? totals.capacity.beyond(card.usable().beyond(contexts)) : 0_B;
}

}  // namespace vrampool::policy
