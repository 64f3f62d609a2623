#include "daemon/policy/stall_breaker.hpp"

namespace vrampool::policy {

bool StallBreaker::break_stall(Rounds& rounds, TimePoint now) {
  const Waiters stalled = graph_.standstill(rounds);
  if (grant_what_fits(stalled, rounds) || cut_claims(stalled) ||
      run_a_queued_job(stalled, rounds) ||
      std::ranges::any_of(rounds, [&](Round& round) { return restart_turns(round); })) {
    return true;
  }
  const Waiters knot = graph_.deadlock(rounds);
  if (waive_a_courtesy(knot, rounds)) return true;
  return !pause_for_one(knot, rounds) &&
         (fail_one(knot, now) || run_for_its_context(stalled, rounds));
}

// ---- At a standstill, the rules of order give way.

bool StallBreaker::grant_what_fits(const Waiters& stalled, Rounds& rounds) {
  for (const Waiter* waiter : stalled) {
    Round& round = rounds[number(waiter->device)];
    const Bytes missing = granter_.shortfall(*waiter);
    if (waiter->for_turn || (missing && !headroom_.may_overdraw(*waiter, missing))) continue;
    // Nobody waits for a job that holds nothing.
    if (precedence_.ahead_of(*waiter) != nullptr && !holds_anything(*waiter)) continue;
    if (granter_.hold_back(*waiter, round)) continue;
    granter_.grant(*waiter, round.now);
    return true;
  }
  return false;
}

// What is left of the claim of a job that cannot go on may be enough for another.
bool StallBreaker::cut_claims(const Waiters& stalled) {
  bool cut = false;
  const std::set<ClientId> blocked = graph_.blocked_by(stalled);
  for (const Waiter* waiter : stalled) {
    for (const ClientId holder : turns_.holders(waiter->device)) {
      if (blocked.contains(holder)) cut |= cut_claim(holder, waiter->device);
    }
  }
  return cut;
}

bool StallBreaker::cut_claim(ClientId holder, DeviceId device) {
  const JobId job = ledger_.job_of(holder);
  const JobOnDevice& own = ledger_.job_on(job, device);
  if (own.claim <= own.held) return false;
  ledger_.set_claim(job, device, own.held);
  return true;
}

// Beside a request that may be about to fail, only a job that may end up freeing memory is worth
// running. Any other would take what is left, and then fail too.
bool StallBreaker::run_a_queued_job(const Waiters& stalled, Rounds& rounds) {
  const bool last_resort = std::ranges::all_of(stalled, [&](const Waiter* waiter) {
    return waiter->for_turn && !awaits_driver(*waiter, rounds[number(waiter->device)]);
  });
  return std::ranges::any_of(rounds, [&](Round& round) {
    Waiters queued;
    for (const Waiter* waiter : stalled) {
      if (waiter->device != round.device || !waiter->for_turn || round.hopeful ||
          turn_queue_.defers_to_guarantee(*waiter, round.now))
        continue;
      const bool fits = !lack_for_step(*waiter);
      const bool awaited = holds_anything(*waiter) || graph_.blocked_by({waiter}).size() > 1;
      if (last_resort ||
          (awaited && can_have_its_bytes(*waiter, round) && (fits || is_mid_step(*waiter)))) {
        queued.push_back(waiter);
      }
    }
    return start_best(queued, round);
  });
}

// The queue for turns has no time limit, so it does not wait for what may never come.
bool StallBreaker::awaits_driver(const Waiter& waiter, Round& round) const {
  const DeviceAccount& totals = ledger_.device(round.device);
  return totals.returning() && !totals.card.overdue &&
         lack_for_step(waiter) <=
             totals.returning() + reclaimer_.reclaimable(waiter.job, Donors::all, round);
}

// ---- The jobs that take turns can stall among themselves, beside others that run on.

bool StallBreaker::restart_turns(Round& round) {
  const DeviceId device = round.device;
  const std::vector<Waiter>& all = requests_.on(device);
  if (round.hopeful || std::ranges::none_of(all, &Waiter::for_turn) ||
      is_any_taker_at_work(round)) {
    return false;
  }
  bool one_lacks_memory = false;
  Bytes unused_claims;
  for (const Waiter& waiter : all) {
    if (waiter.for_turn || !ledger_.takes_turns(waiter.client)) continue;
    one_lacks_memory |= learners_.progress(waiter.client, device) && granter_.shortfall(waiter);
    const JobOnDevice& own = ledger_.job_on(waiter.job, device);
    unused_claims += own.charge() - own.committed();
  }
  Waiters queued;
  for (const Waiter& waiter : all) {
    if (!waiter.for_turn) continue;
    // A courtesy lasts no longer than the work that it waits for.
    if (one_lacks_memory ? is_mid_step(waiter) && can_have_its_bytes(waiter, round, unused_claims)
                         : ledger_.terms(waiter.job).courtesy) {
      queued.push_back(&waiter);
    }
  }
  if (queued.empty()) return false;
  for (const ClientId holder : turns_.holders(device)) {
    if (requests_.waits(holder, device)) cut_claim(holder, device);
  }
  round.sums = {};
  return start_best(queued, round);
}

bool StallBreaker::is_any_taker_at_work(const Round& round) const {
  const auto is_at_work = [&](ClientId client) {
    return !requests_.waits(client, round.device) &&
           !learners_.rests(client, round, /*between_steps=*/true);
  };
  const auto holds_and_is_at_work = [&](ClientId client) {
    return ledger_.takes_turns(client) && ledger_.held(client, round.device) && is_at_work(client);
  };
  return std::ranges::any_of(turns_.holders(round.device), is_at_work) ||
         std::ranges::any_of(ledger_.device(round.device).holders, [&](JobId job) {
           return std::ranges::any_of(ledger_.job(job).clients, holds_and_is_at_work);
         });
}

// ---- Who runs, and who fails

bool StallBreaker::holds_anything(const Waiter& waiter) const {
  const auto is_charged = [](const JobOnDevice& own) { return !!own.charge(); };
  return std::ranges::any_of(ledger_.job(waiter.job).on_devices, is_charged) ||
         std::ranges::any_of(ledger_.job(waiter.blocked_job).on_devices, is_charged);
}

bool StallBreaker::is_mid_step(const Waiter& waiter) const {
  return learners_.progress(waiter.client, waiter.device) > ledger_.device(waiter.device).free();
}

bool StallBreaker::can_have_its_bytes(const Waiter& waiter, Round& round, Bytes released) const {
  return ledger_.shortfall_of_growth(waiter.job, waiter.device, waiter.bytes, released) <=
         reclaimer_.reclaimable(waiter.job, Donors::all, round);
}

// Residents before newcomers, then the smallest shortfall, then whoever has come furthest.
bool StallBreaker::start_best(const Waiters& queued, Round& round) {
  if (queued.empty()) return false;
  const auto rank = [&](const Waiter* waiter) {
    return std::tuple{!ledger_.held(waiter->client, round.device), lack_for_step(*waiter),
                      max_size.beyond(learners_.progress(waiter->client, round.device)),
                      waiter->ticket};
  };
  turn_queue_.start(*std::ranges::min(queued, {}, rank), round.now);
  return true;
}

// Its next step may not fit, but it may want no more than to save its work and end.
bool StallBreaker::waive_a_courtesy(const Waiters& knot, Rounds& rounds) {
  if (std::ranges::all_of(knot, &Waiter::for_turn)) return false;
  const auto waiter = std::ranges::find_if(knot, [&](const Waiter* each) {
    return each->for_turn && ledger_.terms(each->job).courtesy && holds_anything(*each) &&
           can_have_its_bytes(*each, rounds[number(each->device)]);
  });
  return waiter != knot.end() && start_best({*waiter}, rounds[number((*waiter)->device)]);
}

// It holds nothing, but its context goes when it ends. That may be all that makes this no deadlock.
bool StallBreaker::run_for_its_context(const Waiters& stalled, Rounds& rounds) {
  const auto waiter = std::ranges::find_if(stalled, [&](const Waiter* each) {
    const DeviceAccount& totals = ledger_.device(each->device);
    return each->for_turn && ledger_.terms(each->job).courtesy && totals.card.contexts != 0 &&
           !totals.card.foreign && !totals.returning() && !lack_for_step(*each);
  });
  return waiter != stalled.end() && start_best({*waiter}, rounds[number((*waiter)->device)]);
}

// The highest priority goes on, and then the oldest job. Those outside the knot may yet end.
bool StallBreaker::pause_for_one(Waiters knot, Rounds& rounds) {
  if (!sleepers_.any()) return false;
  std::set<JobId> stuck;
  for (const ClientId client : graph_.blocked_by(knot)) stuck.insert(ledger_.job_of(client));
  std::erase_if(knot, [](const Waiter* waiter) { return waiter->for_turn; });
  std::ranges::sort(knot, {}, [&](const Waiter* waiter) {
    return std::tuple{-ledger_.terms(waiter->job).priority, waiter->blocked_job, waiter->ticket};
  });
  return std::ranges::any_of(knot, [&](const Waiter* waiter) {
    Round& round = rounds[number(waiter->device)];
    Bytes may_come;
    for (const JobId job : ledger_.device(round.device).holders) {
      const bool stays = stuck.contains(job) || ledger_.terms(job).named || sleepers_.is_away(job);
      may_come += stays ? reclaimer_.idle(job, round) : ledger_.job_on(job, round.device).charge();
    }
    const Bytes missing = granter_.shortfall(*waiter).beyond(may_come);
    return sleepers_.make_room({.job = waiter->blocked_job, .missing = missing, .stuck = &stuck},
                               round);
  });
}

// Only a real allocation fails, never a place in the queue: that of the lowest priority, and then
// of the youngest job.
bool StallBreaker::fail_one(Waiters knot, TimePoint now) {
  std::erase_if(knot, [](const Waiter* waiter) { return waiter->for_turn; });
  if (knot.empty()) return false;
  const auto rank = [&](const Waiter* waiter) {
    // Failing a job that holds nothing would free nothing.
    return std::tuple{holds_anything(*waiter), -ledger_.terms(waiter->job).priority,
                      waiter->blocked_job, waiter->ticket};
  };
  granter_.refuse(*std::ranges::max(knot, {}, rank), Cause::deadlock, now);
  return true;
}

}  // namespace vrampool::policy
