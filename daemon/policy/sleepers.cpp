#include "daemon/policy/sleepers.hpp"

namespace vrampool::policy {

using Phase = Sleeper::Phase;

std::vector<Sleepers::Offer> Sleepers::choose(std::vector<Offer> offers, Bytes missing,
                                              Bytes host_room) {
  std::ranges::sort(offers, {}, [](const Offer& offer) {
    return std::tuple{offer.priority, offer.idle_since, offer.job};
  });
  std::vector<Offer> chosen;
  Bytes gained;
  for (const Offer& offer : offers) {
    if (gained >= missing) break;
    if (!offer.gain || offer.host > host_room) continue;
    chosen.push_back(offer);
    gained += offer.gain;
    host_room -= offer.host;
  }
  if (gained < missing) {
    // Small ones may have taken the host's room from one that would do alone.
    for (const Offer& offer : chosen) host_room += offer.host;
    const auto alone = std::ranges::find_if(offers, [&](const Offer& offer) {
      return offer.gain >= missing && offer.host <= host_room;
    });
    return alone != offers.end() ? std::vector{*alone} : std::vector<Offer>{};
  }
  for (auto offer = chosen.end(); offer != chosen.begin();) {
    if (gained - (--offer)->gain < missing) continue;
    gained -= offer->gain;
    offer = chosen.erase(offer);
  }
  return chosen;
}

void Sleepers::on_growth(JobId job, TimePoint now) {
  if (const auto entry = all_.find(job); entry != all_.end()) entry->second.grew_at = now;
}

void Sleepers::begin_decision() {
  for (auto& [job, entry] : all_) entry.is_counted_on = false;
}

Bytes Sleepers::host_room(JobId except) const {
  Bytes room = rules_.capacity;
  for (const auto& [job, entry] : all_) {
    if (job != except && entry.sleeper.phase != Phase::awake)
      room = room.beyond(entry.sleeper.host);
  }
  return room;
}

// Without what a reclaim would get of it anyway.
Bytes Sleepers::gain(JobId job, const Sleeper& sleeper, const Round& round) const {
  const JobOnDevice& own = ledger_.job_on(job, round.device);
  const Bytes staying = std::max(own.credit + sleeper.staying[number(round.device)], own.guarantee);
  return own.charge().beyond(staying + reclaimer_.idle_beyond_promise(job, round));
}

bool Sleepers::may_pause(JobId job, const Entry& entry, const Plea& plea, TimePoint now) const {
  const JobAccount& account = ledger_.job(job);
  const auto has_promise = [](const JobOnDevice& own) { return own.guarantee || own.waking; };
  const bool is_due = plea.deadline && now >= *plea.deadline;
  if ((is_due && now >= *plea.deadline + reclaim_patience) || now < entry.sleeper.unable_until ||
      std::ranges::any_of(account.on_devices, has_promise)) {
    return false;
  }
  if (plea.stuck != nullptr) return true;
  if (now < std::max(entry.sleeper.idle_since, entry.grew_at) + rules_.after ||
      (now < entry.sleeper.spared_until && !is_due)) {
    return false;
  }
  // One that waits for memory is idle, but keeps its place before a lower priority.
  return account.terms.priority <= ledger_.terms(plea.job).priority ||
         std::ranges::none_of(ledger_.devices(), [&](DeviceId device) {
           return std::ranges::count(requests_.on(device), job, &Waiter::blocked_job) != 0;
         });
}

std::optional<Sleepers::Plan> Sleepers::plan(const Plea& plea, const Round& round) const {
  // Two jobs must not be paused for each other.
  const auto own = all_.find(plea.job);
  if (!plea.missing || (own != all_.end() && own->second.sleeper.phase == Phase::leaving))
    return {};

  Plan plan;
  Bytes missing = plea.missing;
  std::vector<Offer> offers;
  for (const auto& [job, entry] : all_) {
    const Sleeper& sleeper = entry.sleeper;
    if (job == plea.job || (plea.stuck != nullptr && !plea.stuck->contains(job)) ||
        (plea.same_user && ledger_.job(job).user != ledger_.job(plea.job).user)) {
      continue;
    }
    const Bytes gained = gain(job, sleeper, round);
    if (sleeper.phase == Phase::leaving && gained && missing) {
      plan.leaving.push_back(job);
      missing = missing.beyond(gained);
    } else if (sleeper.phase == Phase::awake && may_pause(job, entry, plea, round.now) &&
               gained <= plea.room_to_wake) {
      offers.push_back(
          {job, ledger_.terms(job).priority, sleeper.idle_since, gained, sleeper.host});
    }
  }
  if (missing) plan.chosen = choose(std::move(offers), missing, host_room());
  return !missing || !plan.chosen.empty() ? std::optional{plan} : std::nullopt;
}

bool Sleepers::could_make_room(const Plea& plea, const Round& round) const {
  return any() && plan(plea, round);
}

bool Sleepers::make_room(const Plea& plea, Round& round) {
  const std::optional<Plan> found = any() ? plan(plea, round) : std::nullopt;
  if (!found) return false;
  // What is leaving is for an earlier one, and this one's time will come.
  if (!std::exchange(round.pausing, true)) {
    for (const JobId job : found->leaving) all_.at(job).is_counted_on = true;
    for (const Offer& offer : found->chosen) {
      Entry& entry = all_.at(offer.job);
      entry.sleeper.phase = Phase::leaving;
      entry.is_counted_on = true;
      actions_.emplace_back(action::Pause{offer.job, plea.job, /*if_idle=*/plea.stuck == nullptr});
    }
    round.sums = {};
  }
  round.reclaiming = round.hopeful = true;
  return true;
}

}  // namespace vrampool::policy
