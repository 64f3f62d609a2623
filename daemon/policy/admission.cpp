// Guarantees that are asked for and not yet given.
#include "daemon/policy/arbiter.hpp"

namespace vrampool {

Bytes Arbiter::rise(const Admission& admission, DeviceId device) const {
  return admission.terms.devices[number(device)].guarantee -
         ledger_.job_on(admission.job, device).guarantee;
}

void Arbiter::serve_admissions() {
  std::sort(admissions_.begin(), admissions_.end(), [](const Admission& a, const Admission& b) {
    return std::pair{-a.terms.priority, a.ticket} < std::pair{-b.terms.priority, b.ticket};
  });
  for (DeviceState& device : devices_) device.round = {};
  for (size_t place = 0; place < admissions_.size();) {
    if (serve_admission(admissions_[place], place)) {
      admissions_.erase(admissions_.begin() + static_cast<ptrdiff_t>(place));
      for (DeviceState& device : devices_) device.round.slack.reset();
    } else {
      ++place;
    }
  }
  for (DeviceState& device : devices_) {
    device.round.slack.reset();
    device.after_admissions = device.round;
  }
}

// A later guarantee may go first, so long as the earlier one will still fit once the jobs that
// were there before it have ended.
bool Arbiter::would_starve(const Admission& earlier, const Admission& later) const {
  if (earlier.job == later.job) return false;
  return std::ranges::any_of(device_ids_, [&](DeviceId device) {
    if (!rise(earlier, device) || !rise(later, device)) return false;
    Bytes needed = earlier.terms.devices[number(device)].guarantee + rise(later, device);
    for (const JobId holder : ledger_.device(device).holders) {
      if (holder > earlier.job) needed += ledger_.job_on(holder, device).guarantee;
    }
    return needed > ledger_.device(device).size;
  });
}

// By how much the capacity will fall when the other jobs with guarantees have made their contexts.
Bytes Arbiter::lost_to_contexts(JobId job, DeviceId device) const {
  const DeviceAccount& totals = ledger_.device(device);
  const auto has_yet_to_start = [&](JobId other) {
    const JobOnDevice& on_device = ledger_.job_on(other, device);
    return other != job && on_device.guarantee && !on_device.held && on_device.activity.grants == 0;
  };
  const Card& card = state(device).card;
  const Bytes contexts = card.context * std::ranges::count_if(totals.holders, has_yet_to_start);
  return contexts ? totals.capacity - (card.usable() - contexts) : 0_B;
}

bool Arbiter::serve_admission(const Admission& admission, size_t place) {
  const JobId job = admission.job;
  bool allowed =
      std::none_of(admissions_.begin(), admissions_.begin() + ptrdiff_t(place),
                   [&](const auto& earlier) { return would_starve(earlier, admission); });
  bool by_reclaim = true;
  bool by_yield = true;
  std::vector<std::pair<DeviceId, Bytes>> shortfalls;
  for (const DeviceId device : device_ids_) {
    if (!rise(admission, device)) continue;
    const Allowance& wanted = admission.terms.devices[number(device)];
    const JobOnDevice& on_device = ledger_.job_on(job, device);
    const UserAccount user = ledger_.user(ledger_.job(job).user, device);
    const Bytes extra = wanted.guarantee - std::max(on_device.held, on_device.guarantee);
    allowed = allowed && user.guaranteed + rise(admission, device) <= wanted.user_guarantee &&
              (!extra || user.charged + extra <= wanted.user_limit);
    if (const Bytes missing =
            ledger_.shortfall(job, device, wanted.guarantee + lost_to_contexts(job, device))) {
      const Slack slack = slack_beside(job, device);
      by_reclaim = by_reclaim && slack.by_reclaim >= missing;
      by_yield = by_yield && slack.by_yield >= missing;
      shortfalls.emplace_back(device, missing);
    }
  }

  if (allowed && shortfalls.empty()) {
    for (const DeviceId device : device_ids_) {
      ledger_.raise_guarantee(job, device, admission.terms.devices[number(device)].guarantee);
    }
    actions_.emplace_back(action::Admit{admission.ticket});
    return true;
  }
  Duration grace = allowed ? driver_patience : 0s;
  for (const auto& [device, missing] : shortfalls) {
    grace = std::min(grace, grace_for_driver(device, missing));
  }
  if (allowed && by_reclaim) grace = std::max(grace, reclaim_patience);
  if (now_ - grace >= admission.deadline) {
    actions_.emplace_back(action::Refuse{admission.ticket, Cause::guarantee});
    return true;
  }
  for (const auto& [device, missing] : shortfalls) {
    Round& round = state(device).round;
    if (allowed && by_reclaim) {
      if (!round.reclaiming) reclaim(job, device, Donors::other_jobs, missing);
      round.reclaiming = round.hopeful = true;
    } else {
      round.wants_yield |= allowed && by_yield;
    }
  }
  return false;
}

}  // namespace vrampool
