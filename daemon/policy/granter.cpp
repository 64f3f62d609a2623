#include "daemon/policy/granter.hpp"

namespace vrampool::policy {

// The list under "A request that does not fit" in docs/sharing.md.
Granter::Remedy Granter::remedy_for(const Waiter& waiter, Bytes missing, Round& round) const {
  const TimePoint deadline = deadline_of(waiter);
  // Even a job whose `wait` is 0 gets idle chunks, and gives the driver a moment.
  const auto idle_chunks_cover_it = [&] {
    return round.now < deadline + reclaim_patience &&
           reclaimer_.reclaimable(waiter.job, Donors::all, round) >= missing;
  };
  const Duration grace = ledger_.device(waiter.device).grace_for_driver(missing);

  if (missing && !waiter.wait) return Remedy::own_idle_chunks;
  if (!missing) return Remedy::free_capacity;
  if (idle_chunks_cover_it()) return Remedy::others_idle_chunks;
  if (headroom_.may_overdraw(waiter, missing)) return Remedy::headroom;
  if (round.now < deadline + grace) return Remedy::wait;
  return Remedy::error;
}

bool Granter::serve_under_caps(const Waiter& waiter, Round& round) {
  const Bytes missing = shortfall(waiter);
  switch (remedy_for(waiter, missing, round)) {
    case Remedy::own_idle_chunks:
      // Only its client can use those. It is told that the pool is full, and asks again if it must.
      return false;
    case Remedy::free_capacity:
    case Remedy::headroom:
      return grant_in_order(waiter, round);
    case Remedy::others_idle_chunks:
      reclaimer_.reclaim_in_order(waiter.job, Donors::all, missing, round);
      return false;
    case Remedy::wait:
      // Nobody is made to wait for the driver but those who must.
      if (!round.blocked_at && missing > ledger_.device(waiter.device).returning()) {
        round.blocked_at = ledger_.terms(waiter.job).priority;
      }
      round.wants_yield |= turns_.freed_by_yields(waiter.job, round) >= missing;
      return false;
    case Remedy::error:
      refuse(waiter, Cause::timeout, round.now);
      return true;
  }
  return false;
}

// ---- The queue

void Granter::serve(Round& round) {
  requests_.sort(round.device);
  // An answer changes what the requests before it can have, so the walk begins again.
  round.sums = {};
  const Round ahead_of_requests = round;
  while (serve_next(round)) round = ahead_of_requests;
  answer_those_that_do_not_wait(round);
}

bool Granter::serve_next(Round& round) {
  const std::vector<Waiter>& queue = requests_.on(round.device);
  for (const Waiter& waiter : queue) {
    requests_.set_for_turn(waiter, turns_.needs_turn(waiter), round.now);
  }
  const Waiter* next_for_turn = turns_.next_in_line(round);
  for (const Waiter& waiter : queue) {
    if (round.now < waiter.not_before) {
      round.hopeful = true;
    } else if (const std::optional<Cap> cap = exceeded_cap(waiter)) {
      if (serve_over_cap(waiter, *cap, round)) return true;
    } else if (waiter.for_turn) {
      if (&waiter == next_for_turn && turns_.serve(waiter, round)) return true;
    } else if (serve_under_caps(waiter, round)) {
      return true;
    }
  }
  return false;
}

void Granter::answer_those_that_do_not_wait(const Round& round) {
  const DeviceId device = round.device;
  const DeviceAccount& totals = ledger_.device(device);
  requests_.drop_if(device, [&](const Waiter& waiter) {
    if (waiter.wait || round.now < waiter.not_before) return false;
    const Bytes uncharged = may_pass(waiter, round) ? totals.free() : 0_B;
    const Bytes unkept =
        waiter.for_turn ? 0_B : berths_.capacity_after(device).beyond(totals.committed);
    const Bytes bytes = std::min(available(waiter.job, device, uncharged),
                                 ledger_.job_on(waiter.job, device).unused_guarantee() + unkept);
    actions_.emplace_back(action::Full{waiter.ticket, bytes});
    return true;
  });
}

// ---- Caps

std::optional<Granter::Cap> Granter::exceeded_cap(const Waiter& waiter) const {
  const JobId job = waiter.job;
  const DeviceId device = waiter.device;
  const Bytes under_size = ledger_.device(device).size.beyond(ledger_.job_on(job, device).held);
  for (const Cap& cap : {Cap{ledger_.under_limit(job, device), Donors::same_job, Cause::limit},
                         {ledger_.under_user_cap(job, device), Donors::same_user, Cause::user_cap},
                         {under_size, Donors::same_job, Cause::oversize}}) {
    if (waiter.bytes > cap.room) return cap;
  }
  return std::nullopt;
}

// Waiting for strangers cannot help here. Only idle chunks under the same cap can.
bool Granter::serve_over_cap(const Waiter& waiter, const Cap& cap, Round& round) {
  if (!waiter.wait) return false;
  const Bytes excess = waiter.bytes - cap.room;
  const bool late = !waiter.for_turn && round.now >= deadline_of(waiter) + reclaim_patience;
  if (late || reclaimer_.reclaimable(waiter.job, cap.donors, round) < excess) {
    refuse(waiter, cap.cause, round.now);
    return true;
  }
  reclaimer_.reclaim(waiter.job, cap.donors, excess, round);
  round.hopeful = true;
  return false;
}

// ---- Free capacity

Bytes Granter::shortfall(const Waiter& waiter) const {
  const DeviceAccount& totals = ledger_.device(waiter.device);
  const Bytes held = ledger_.job_on(waiter.job, waiter.device).held;
  // Programs outside the pool can take the memory behind a promise.
  return std::max(ledger_.shortfall(waiter.job, waiter.device, held + waiter.bytes),
                  (totals.held + waiter.bytes).beyond(totals.capacity));
}

// Its place in the queue may delay a request, and never fails it.
bool Granter::grant_in_order(const Waiter& waiter, Round& round) {
  const JobOnDevice& own = ledger_.job_on(waiter.job, waiter.device);
  const bool promised = own.held + waiter.bytes <= own.promised();
  const bool late = waiter.wait && round.now >= deadline_of(waiter);
  if (!promised && !late && !may_pass(waiter, round)) return false;
  if (hold_back(waiter, round)) return false;
  grant(waiter, round.now);
  return true;
}

// Whether it may take free memory that earlier requests are waiting for. A job that holds memory
// may, unless they outrank it: it frees none until it gets to the end of its step.
bool Granter::may_pass(const Waiter& waiter, const Round& round) const {
  if (round.reclaiming) return false;
  return !round.blocked_at || (ledger_.job_on(waiter.job, waiter.device).held &&
                               ledger_.terms(waiter.job).priority >= *round.blocked_at);
}

// Kept room delays a request for no longer than its job waits, and never fails it.
bool Granter::hold_back(const Waiter& waiter, Round& round) {
  const DeviceAccount& totals = ledger_.device(waiter.device);
  const JobOnDevice& own = ledger_.job_on(waiter.job, waiter.device);
  const Bytes capacity = berths_.capacity_after(waiter.device);
  if (capacity == totals.capacity || own.guarantee_covers(waiter.bytes)) return false;
  const Bytes unguaranteed = waiter.bytes - own.unused_guarantee();
  const Bytes excess = (totals.committed + unguaranteed).beyond(capacity);
  if (!excess) return false;
  if (!waiter.wait) return true;

  const bool by_reclaim =
      reclaimer_.reclaimable(waiter.job, Donors::any_unguaranteed, round) >= excess;
  if (round.now >= deadline_of(waiter) + (by_reclaim ? reclaim_patience : 0s)) return false;
  if (by_reclaim) reclaimer_.reclaim(waiter.job, Donors::any_unguaranteed, excess, round);
  round.hopeful = true;
  return true;
}

Bytes Granter::available(JobId job, DeviceId device, Bytes uncharged) const {
  const JobOnDevice& own = ledger_.job_on(job, device);
  return std::min({own.charge() - own.held + uncharged, ledger_.under_limit(job, device),
                   ledger_.under_user_cap(job, device)});
}

Bytes Granter::room(JobId job, DeviceId device, TimePoint now) const {
  Round round{device, now};
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes idle = reclaimer_.reclaimable(job, Donors::other_jobs, round);
  const Bytes uncharged = (berths_.capacity_after(device) + idle).beyond(totals.charged);
  return std::min(available(job, device, uncharged), (totals.capacity + idle).beyond(totals.held));
}

// ---- Answers

void Granter::grant(const Waiter& waiter, TimePoint now) {
  const Waiter taken = requests_.take(waiter, now);
  ledger_.set_held(taken.client, taken.device,
                   ledger_.held(taken.client, taken.device) + taken.bytes);
  ledger_.count(taken.job, taken.device, [](Activity& activity) { ++activity.grants; });
  headroom_.on_growth(taken.device, now);
  actions_.emplace_back(action::Grant{taken.ticket});
}

void Granter::refuse(const Waiter& waiter, Cause cause, TimePoint now) {
  actions_.emplace_back(action::Refuse{requests_.take(waiter, now).ticket, cause});
}

}  // namespace vrampool::policy
