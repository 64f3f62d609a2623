#include "daemon/policy/admissions.hpp"

namespace vrampool::policy {
namespace {

// What is not watched between walks, such as a user's charges, is noticed within this time.
constexpr Duration walk_period = 1s;

}  // namespace

void Admissions::add(Admission admission) {
  const auto place = [](const Admission& each) {
    return std::pair{-each.terms.priority, each.ticket};
  };
  for (const DeviceId device : ledger_.devices()) {
    devices_[number(device)].any_waits |= !!rise(admission, device);
  }
  const auto behind = std::ranges::upper_bound(queue_, place(admission), {}, place);
  queue_.insert(behind, std::move(admission));
  walk_at_ = {};
}

bool Admissions::cancel(Ticket ticket) {
  const bool found =
      std::erase_if(queue_, [&](const Admission& each) { return each.ticket == ticket; }) != 0;
  if (found) walk_at_ = {};
  return found;
}

void Admissions::drop(JobId job) {
  std::erase_if(queue_, [&](const Admission& each) { return each.job == job; });
  for (OnDevice& here : devices_) {
    if (here.front && here.front->job == job) here.front.reset();
  }
}

// ---- A walk

void Admissions::serve(Rounds& rounds, TimePoint now) {
  if (queue_.empty()) {
    std::ranges::fill(devices_, OnDevice{});
    return;
  }
  if (!may_have_changed(rounds, now)) return;
  while (walk(rounds, now)) {
    for (Round& round : rounds) round.sums = {};
  }
}

bool Admissions::may_have_changed(Rounds& rounds, TimePoint now) const {
  if (now >= walk_at_ || generation_ != ledger_.generation()) return true;
  return std::ranges::any_of(rounds, [&](Round& round) {
    const Bytes least = devices_[number(round.device)].least_room;
    if (least == max_size) return false;
    const DeviceAccount& totals = ledger_.device(round.device);
    return totals.capacity + turns_.freed_by_yields(round) >= totals.charged + least;
  });
}

// True if it has stopped at one that it answered.
bool Admissions::walk(Rounds& rounds, TimePoint now) {
  walk_at_ = now + walk_period;
  generation_ = ledger_.generation();
  for (const DeviceId device : ledger_.devices()) devices_[number(device)] = survey(device);
  for (auto admission = queue_.begin(); admission != queue_.end(); ++admission) {
    if (serve(*admission, rounds, now)) {
      queue_.erase(admission);
      return true;
    }
    note_waiting(*admission);
  }
  return false;
}

Admissions::OnDevice Admissions::survey(DeviceId device) const {
  OnDevice here;
  for (const JobId holder : ledger_.device(device).holders) {
    const JobOnDevice& theirs = ledger_.job_on(holder, device);
    if (theirs.guarantee) here.guaranteed_from.emplace_back(holder, theirs.guarantee);
    if (theirs.has_yet_to_start()) ++here.jobs_yet_to_start;
  }
  for (size_t i = here.guaranteed_from.size(); i > 1; --i) {
    here.guaranteed_from[i - 2].second += here.guaranteed_from[i - 1].second;
  }
  return here;
}

// True if it has been answered.
bool Admissions::serve(const Admission& admission, Rounds& rounds, TimePoint now) {
  const JobId job = admission.job;
  const bool allowed = is_under_caps(admission) && !would_starve_another(admission);
  bool by_reclaim = allowed;
  bool by_caches = allowed;
  bool by_yield = allowed;
  bool by_pause = allowed && sleepers_.any();
  Duration grace = allowed ? driver_patience : 0s;
  std::vector<std::pair<Round*, Bytes>> shortfalls;
  std::map<DeviceId, Bytes> dues;
  const auto plea_for = [&](Bytes missing, Round& round) {
    return Sleepers::Plea{
        .job = job,
        .missing = missing.beyond(reclaimer_.reclaimable(job, Donors::other_jobs, round)),
        .deadline = admission.deadline};
  };
  for (Round& round : rounds) {
    const DeviceId device = round.device;
    if (!allowed || !rise(admission, device)) continue;
    const Bytes contexts = lost_to_contexts(job, device);
    Bytes wanted = admission.guarantee(device) + contexts;
    Bytes missing = ledger_.shortfall(job, device, wanted);
    const Allowance& asked = admission.terms.devices[number(device)];
    if (missing && asked.granule_of_share &&
        missing > reclaimer_.reclaimable(job, Donors::other_jobs, round) +
                      ledger_.device(device).returning()) {
      const Shares shares{ledger_, device, job};
      dues[device] = shares.due(asked);
      missing = ledger_.shortfall(job, device, dues[device] + contexts).beyond(shares.relief());
      wanted = (dues[device] + contexts).beyond(shares.relief());
    }
    if (!missing) continue;
    by_reclaim = by_reclaim && reclaimer_.reclaimable(job, Donors::other_jobs, round) >= missing;
    if (by_pause) {
      const Sleepers::Plea plea = plea_for(missing, round);
      by_pause = !plea.missing || sleepers_.could_make_room(plea, round);
    }
    by_caches = by_caches && ledger_.cached(device) >= missing;
    if (by_yield && turns_.freed_by_yields(job, round) < missing) {
      by_yield = false;
      Bytes& least = devices_[number(device)].least_room;
      least = std::min(least, wanted.beyond(ledger_.job_on(job, device).charge()));
    }
    grace = std::min(grace, ledger_.device(device).grace_for_driver(missing));
    shortfalls.emplace_back(&round, missing);
  }

  if (allowed && shortfalls.empty()) {
    for (const DeviceId id : ledger_.devices()) {
      if (dues.contains(id)) guarantees_.cut_to_dues({ledger_, id, job}, id);
      guarantees_.admit(job, id, dues.contains(id) ? dues[id] : admission.guarantee(id));
    }
    actions_.emplace_back(action::Admit{admission.ticket});
    return true;
  }
  if (by_reclaim) grace = std::max(grace, reclaim_patience);
  by_pause = by_pause && !by_reclaim;
  if (!by_caches && !by_pause && now - grace >= admission.deadline) {
    actions_.emplace_back(action::Refuse{admission.ticket, Cause::guarantee});
    return true;
  }
  walk_at_ = std::min(walk_at_, by_yield || by_pause ? now : admission.deadline);
  for (const auto& [round, missing] : shortfalls) {
    if (by_reclaim || by_pause) {
      reclaimer_.reclaim_in_order(job, Donors::other_jobs, missing, *round);
      if (by_pause) sleepers_.make_room(plea_for(missing, *round), *round);
    } else if (by_yield) {
      round->want_yields(missing);
    }
  }
  return false;
}

void Admissions::note_waiting(const Admission& admission) {
  for (const DeviceId device : ledger_.devices()) {
    if (!rise(admission, device)) continue;
    OnDevice& here = devices_[number(device)];
    here.any_waits = true;
    if (!here.front && is_under_caps(admission)) here.front = admission;

    const auto later = std::ranges::upper_bound(here.guaranteed_from, admission.job, {},
                                                &std::pair<JobId, Bytes>::first);
    const Bytes passed = later != here.guaranteed_from.end() ? later->second : 0_B;
    const Slack slack{ledger_.device(device).size.beyond(admission.guarantee(device) + passed),
                      admission.job};
    auto& [first, second] = here.slacks;
    Slack& replaced = first.job == slack.job ? first : second;
    if (slack.bytes < replaced.bytes) replaced = slack;
    if (second.bytes < first.bytes) std::swap(first, second);
  }
}

// ---- What one needs

Bytes Admissions::rise(const Admission& admission, DeviceId device) const {
  return admission.guarantee(device).beyond(ledger_.job_on(admission.job, device).guarantee);
}

bool Admissions::is_under_caps(const Admission& admission) const {
  return std::ranges::all_of(ledger_.devices(), [&](DeviceId device) {
    if (!rise(admission, device)) return true;
    const Allowance& wanted = admission.terms.devices[number(device)];
    const UserAccount user = ledger_.user(ledger_.job(admission.job).user, device);
    const Bytes extra = wanted.guarantee.beyond(ledger_.job_on(admission.job, device).committed());
    return user.guaranteed + rise(admission, device) <= wanted.user_guarantee &&
           (!extra || user.charged + extra <= wanted.user_limit);
  });
}

bool Admissions::would_starve_another(const Admission& admission) const {
  return std::ranges::any_of(ledger_.devices(), [&](DeviceId device) {
    const auto& [first, second] = devices_[number(device)].slacks;
    return rise(admission, device) > (first.job != admission.job ? first : second).bytes;
  });
}

// By how much the capacity will fall when the other jobs with guarantees have made their contexts.
Bytes Admissions::lost_to_contexts(JobId job, DeviceId device) const {
  const DeviceAccount& totals = ledger_.device(device);
  const size_t others = devices_[number(device)].jobs_yet_to_start -
                        (ledger_.job_on(job, device).has_yet_to_start() ? 1 : 0);
  const Bytes contexts = totals.card.context * others;
  return contexts ? totals.capacity.beyond(totals.card.usable().beyond(contexts)) : 0_B;
}

}  // namespace vrampool::policy
