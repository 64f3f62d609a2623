#include "daemon/policy/wakes.hpp"

namespace vrampool::policy {

bool Wakes::any_waits(DeviceId device) const {
  return std::ranges::any_of(queue_, [&](const Wake& wake) {
    return wake.away[number(device)] || wake.awaited[number(device)];
  });
}

// To wake with no room for the request would only be to wait again, in the way of the others. But
// once its time is up, or no job is left that could make that room, the request must be let fail.
Bytes Wakes::need(const Wake& wake, DeviceId device) const {
  const auto could_make_room = [&](JobId job) {
    return job != wake.job && !ledger_.terms(job).named && !sleepers_.is_away(job);
  };
  const Bytes away = wake.away[number(device)];
  const Bytes with_request = away + wake.awaited[number(device)];
  const bool fits = !ledger_.shortfall_of_growth(wake.job, device, with_request);
  const bool could_fit =
      !wake.is_overdue &&
      ledger_.job_on(wake.job, device).held + with_request <= ledger_.ceiling(wake.job, device) &&
      std::ranges::any_of(ledger_.device(device).holders, could_make_room);
  return fits || could_fit ? with_request : away;
}

void Wakes::add(Wake wake) {
  const auto same = std::ranges::find(queue_, wake.job, &Wake::job);
  (same != queue_.end() ? *same : queue_.emplace_back()) = std::move(wake);
}

void Wakes::end(JobId job) {
  std::erase_if(queue_, [&](const Wake& wake) { return wake.job == job; });
  for (const DeviceId device : ledger_.devices()) ledger_.set_waking(job, device, 0_B);
}

void Wakes::serve(Rounds& rounds) {
  std::ranges::sort(queue_, {}, [&](const Wake& wake) {
    return std::tuple{-ledger_.terms(wake.job).priority, wake.since, wake.job};
  });
  for (auto wake = queue_.begin(); wake != queue_.end();) {
    wake = serve(*wake, rounds) ? queue_.erase(wake) : wake + 1;
  }
}

// A cap that has been lowered below the job's own size takes nothing from it, paused or not.
Bytes Wakes::over_cap(JobId job, DeviceId device, Bytes need) const {
  const JobOnDevice& own = ledger_.job_on(job, device);
  const Bytes of_others = ledger_.user(ledger_.job(job).user, device).charged - own.committed();
  return std::min(need.beyond(ledger_.under_user_cap(job, device)), of_others);
}

// True if it is promised its memory.
bool Wakes::serve(const Wake& wake, Rounds& rounds) {
  struct Lack {
    Round* round;
    Bytes missing;
    Donors donors;
    Sleepers::Plea plea;
  };
  const JobId job = wake.job;
  std::vector<Lack> lacks;
  bool is_behind = false;
  bool can_be_met = true;
  for (Round& round : rounds) {
    const DeviceId device = round.device;
    const Bytes bytes = need(wake, device);
    if (!bytes) continue;
    is_behind |= round.reclaiming;
    const Bytes excess = over_cap(job, device, bytes);
    const Bytes missing = excess ? excess : ledger_.shortfall_of_growth(job, device, bytes);
    if (!missing) continue;
    const Donors donors = excess ? Donors::same_user : Donors::all;
    const Bytes rest = missing.beyond(reclaimer_.reclaimable(job, donors, round) +
                                      (excess ? 0_B : ledger_.device(device).returning()));
    Lack lack{&round, missing, donors, {.job = job, .missing = rest, .same_user = !!excess}};
    const auto is_in_reach = [&] {
      return !lack.plea.missing || sleepers_.could_make_room(lack.plea, round);
    };
    // It ran in the headroom before, as the capacity fell around it.
    if (!excess && bytes == wake.away[number(device)] && !is_in_reach()) {
      lack.missing = missing.beyond(ledger_.device(device).overdraft());
      lack.plea.missing = rest.beyond(ledger_.device(device).overdraft());
    }
    can_be_met = can_be_met && is_in_reach();
    if (lack.missing) lacks.push_back(lack);
  }

  if (lacks.empty() && !is_behind) {
    for (Round& round : rounds) {
      const Bytes bytes = need(wake, round.device);
      if (bytes)
        ledger_.set_waking(job, round.device, ledger_.job_on(job, round.device).held + bytes);
      round.sums = {};
    }
    actions_.emplace_back(action::Wake{job});
    return true;
  }
  for (const auto& [round, missing, donors, plea] : lacks) {
    if (can_be_met) {
      reclaimer_.reclaim_in_order(job, donors, missing, *round);
      sleepers_.make_room(plea, *round);
      continue;
    }
    if (turns_.freed_by_yields(job, *round) >= missing) round->want_yields(missing);
    // It can wait for days, and holds newcomers back for only as long as a request would.
    if (!round->blocked_at && round->now < wake.since + ledger_.terms(job).wait) {
      round->blocked_at = ledger_.terms(job).priority;
    }
  }
  return false;
}

}  // namespace vrampool::policy
