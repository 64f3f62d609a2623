#include "daemon/policy/granter.hpp"

namespace vrampool::policy {

// The list under "A request that does not fit" in docs/sharing.md.
std::pair<Granter::Remedy, Bytes> Granter::remedy_for(const Waiter& waiter, Round& round) const {
  const TimePoint deadline = deadline_with_yields(waiter, round);
  const bool in_vain = would_drop_in_vain(waiter, round.now);
  // Even a job whose `wait` is 0 gets idle chunks, and gives the driver a moment.
  const auto idle_chunks_cover = [&](JobId job, Bytes bytes) {
    return !in_vain && round.now < deadline + reclaim_patience &&
           reclaimer_.reclaimable(job, Donors::all, round) >= bytes;
  };
  const Bytes whole = ledger_.shortfall_of_growth(waiter.job, waiter.device, waiter.bytes);
  const Bytes missing = shortfall(waiter);
  const Duration grace =
      waiter.reprieved ? driver_patience : ledger_.device(waiter.device).grace_for_driver(missing);

  if (whole && !waiter.wait) return {Remedy::own_idle_chunks, whole};
  if (!whole) return {Remedy::free_capacity, whole};
  if (idle_chunks_cover(waiter.job, whole)) return {Remedy::others_idle_chunks, whole};
  if (!missing) return {Remedy::askers_guarantee, missing};
  // The driver is still freeing a part, such as a segment that was dropped for this very request.
  if (const Bytes rest = whole.beyond(ledger_.device(waiter.device).returning());
      rest && idle_chunks_cover(waiter.job, rest)) {
    return {Remedy::others_idle_chunks, whole};
  }
  if (waiter.on_behalf_of && idle_chunks_cover(waiter.blocked_job, missing)) {
    return {Remedy::askers_idle_chunks, missing};
  }
  if (!in_vain && ledger_.cached(waiter.device) >= missing)
    return {Remedy::cached_segments, missing};
  if (headroom_.may_overdraw(waiter, missing)) return {Remedy::headroom, missing};
  if (!in_vain && sleepers_.any() &&
      sleepers_.could_make_room(plea_of(waiter, missing, round), round)) {
    return {Remedy::idle_jobs, missing};
  }
  return {round.now < deadline + grace ? Remedy::wait : Remedy::error, missing};
}

// Even a job whose `wait` is 0 sees a pause out, once that has begun.
Sleepers::Plea Granter::plea_of(const Waiter& waiter, Bytes missing, Round& round) const {
  return {.job = waiter.blocked_job,
          .missing = missing.beyond(reclaimer_.reclaimable(waiter.job, Donors::all, round) +
                                    ledger_.device(waiter.device).returning()),
          .deadline = deadline_of(waiter)};
}

// A job that has declared its peak queues until all of that would fit.
void Granter::make_room_for_peak(const Waiter& waiter, Round& round) {
  if (!sleepers_.any() || !waiter.wait || ledger_.terms(waiter.job).courtesy) return;
  const Bytes missing = ledger_.shortfall(waiter.job, waiter.device, turn_queue_.high_mark(waiter));
  sleepers_.make_room(
      {.job = waiter.job, .missing = missing.beyond(turns_.freed_by_yields(waiter.job, round))},
      round);
}

// A turn that is handed on gives memory as surely as a reclaim, so even a counter waits for that.
TimePoint Granter::deadline_with_yields(const Waiter& waiter, Round& round) const {
  const bool by_yields = ledger_.role(waiter.client).counter &&
                         shortfall(waiter) <= turns_.freed_by_yields(waiter.job, round);
  return deadline_of(waiter) +
         (by_yields ? ledger_.terms(waiter.job).wait - ledger_.wait_of(waiter.client) : 0s);
}

// A named segment gets its memory on all its GPUs or on none.
bool Granter::would_drop_in_vain(const Waiter& waiter, TimePoint now) const {
  if (!waiter.on_behalf_of || !ledger_.cached(waiter.device)) return false;
  return std::ranges::any_of(ledger_.devices(), [&](DeviceId device) {
    Round there{device, now};
    const auto is_hopeless = [&](const Waiter& other) {
      return other.client == waiter.client &&
             shortfall(other) > ledger_.device(device).returning() +
                                    reclaimer_.reclaimable(other.blocked_job, Donors::all, there);
    };
    return device != waiter.device && std::ranges::any_of(requests_.on(device), is_hopeless);
  });
}

bool Granter::serve_under_caps(const Waiter& waiter, Round& round) {
  const auto [remedy, missing] = remedy_for(waiter, round);
  switch (remedy) {
    case Remedy::own_idle_chunks:
      // Only its client can use those. It is told that the pool is full, and asks again if it must.
      return false;
    case Remedy::free_capacity:
    case Remedy::askers_guarantee:
    case Remedy::headroom:
      return grant_in_order(waiter, round);
    case Remedy::others_idle_chunks:
      reclaimer_.reclaim_in_order(waiter.job, Donors::all, missing, round);
      return false;
    case Remedy::askers_idle_chunks:
      reclaimer_.reclaim_in_order(waiter.blocked_job, Donors::all, missing, round);
      return false;
    case Remedy::cached_segments:
      reclaimer_.reclaim_in_order(waiter.job, Donors::caches, missing, round);
      return false;
    case Remedy::idle_jobs: {
      const Sleepers::Plea plea = plea_of(waiter, missing, round);
      reclaimer_.reclaim_in_order(waiter.job, Donors::all, missing, round);
      // Behind another's pause, its own has yet to begin.
      if (round.pausing) requests_.note_withheld(waiter, round.now);
      sleepers_.make_room(plea, round);
      return false;
    }
    case Remedy::wait:
      // Nobody is made to wait for the driver but those who must.
      if (!round.blocked_at && missing > ledger_.device(waiter.device).returning()) {
        round.blocked_at = ledger_.terms(waiter.job).priority;
      }
      if (turns_.freed_by_yields(waiter.job, round) >= missing) round.want_yields(missing);
      return false;
    case Remedy::error:
      reprieve_those_in_its_way(waiter);
      vain_waits_.on_timeout(waiter, round);
      refuse(waiter, Cause::timeout, round.now);
      return true;
  }
  return false;
}

// Two jobs whose other ranks are stuck in collectives wait for each other unseen, and their waits
// run out together. The end of one is enough.
void Granter::reprieve_those_in_its_way(const Waiter& refused) {
  for (const DeviceId device : ledger_.devices()) {
    const Bytes held = ledger_.job_on(refused.blocked_job, device).held;
    for (const Waiter& other : requests_.on(device)) {
      if (other.blocked_job != refused.blocked_job && held >= shortfall(other) &&
          ledger_.job_on(other.blocked_job, refused.device).held >= shortfall(refused)) {
        requests_.reprieve(other);
      }
    }
  }
}

// ---- The queue

void Granter::serve(Round& round) {
  requests_.sort(round.device);
  round.sums = {};
  vain_waits_.observe(round);
  // An answer changes what the requests before it can have, so the walk begins again, with no sums.
  round.sums = {};
  const Round ahead_of_requests = round;
  while (serve_next(round)) round = ahead_of_requests;
  answer_those_that_do_not_wait(round);
}

bool Granter::serve_next(Round& round) {
  const std::vector<Waiter>& queue = requests_.on(round.device);
  turn_queue_.sort_out(round);
  const Waiter* next_for_turn = turn_queue_.next_in_line(round);
  for (const Waiter& waiter : queue) {
    if (requests_.is_barred(waiter)) continue;
    if (round.now < waiter.not_before) {
      round.hopeful = true;
    } else if (const std::optional<Cap> cap = exceeded_cap(waiter)) {
      if (serve_over_cap(waiter, *cap, round)) return true;
    } else if (waiter.for_turn) {
      if (&waiter == next_for_turn && turn_queue_.serve(waiter, round)) return true;
      make_room_for_peak(waiter, round);
    } else if (serve_under_caps(waiter, round)) {
      return true;
    }
  }
  return false;
}

bool Granter::refuse_one_without_hope(Round& round) {
  if (round.hopeful) return false;
  round.sums = {};
  for (const Waiter& waiter : requests_.on(round.device)) {
    // A courtesy delays no request that would only be refused in its turn.
    if ((waiter.for_turn && !ledger_.terms(waiter.job).courtesy) ||
        !vain_waits_.is_hopeless(waiter, round) ||
        remedy_for(waiter, round).first != Remedy::wait) {
      continue;
    }
    reprieve_those_in_its_way(waiter);
    vain_waits_.on_spared(waiter, round.now);
    refuse(waiter, Cause::timeout, round.now);
    return true;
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
    actions_.emplace_back(action::Full{waiter.ticket, requests_.is_barred(waiter) ? 0_B : bytes});
    return true;
  });
}

// ---- Caps

std::optional<Granter::Cap> Granter::exceeded_cap(const Waiter& waiter) const {
  if (waiter.regains) return std::nullopt;
  const JobId job = waiter.job;
  const DeviceId device = waiter.device;
  const Bytes under_size = ledger_.device(device).size.beyond(ledger_.job_on(job, device).held);
  const Bytes under_cap = ledger_.under_user_cap(job, device) + guarantees_.drawable(waiter);
  const Bytes under_limit =
      ledger_.role(waiter.client).is_beside_heap() ? max_size : ledger_.under_limit(job, device);
  for (const Cap& cap : {Cap{under_limit, Donors::same_job, Cause::limit},
                         {under_cap, Donors::same_user, Cause::user_cap},
                         {under_size, Donors::same_job, Cause::oversize}}) {
    if (waiter.bytes > cap.room) return cap;
  }
  return std::nullopt;
}

// Waiting for strangers cannot help here. Only idle chunks and idle jobs under the same cap can.
bool Granter::serve_over_cap(const Waiter& waiter, const Cap& cap, Round& round) {
  if (!waiter.wait) return false;
  const Bytes excess = waiter.bytes - cap.room;
  const bool late = !waiter.for_turn && round.now >= deadline_of(waiter) + reclaim_patience;
  const Bytes rest = excess.beyond(reclaimer_.reclaimable(waiter.job, cap.donors, round));
  const Sleepers::Plea plea{.job = waiter.blocked_job,
                            .missing = rest,
                            .deadline = deadline_of(waiter),
                            .same_user = true};
  const bool pausing = cap.cause == Cause::user_cap && sleepers_.make_room(plea, round);
  if (!pausing && (late || rest)) {
    refuse(waiter, cap.cause, round.now);
    return true;
  }
  reclaimer_.reclaim(waiter.job, cap.donors, excess, round);
  round.hopeful = true;
  return false;
}

// ---- Free capacity

Bytes Granter::shortfall(const Waiter& waiter) const {
  return ledger_.shortfall_of_growth(waiter.job, waiter.device, waiter.bytes,
                                     guarantees_.drawable(waiter));
}

// Its place among the requests may delay one, and never fails it.
bool Granter::grant_in_order(const Waiter& waiter, Round& round) {
  const JobOnDevice& own = ledger_.job_on(waiter.job, waiter.device);
  const bool promised = own.held + waiter.bytes <= own.promised() + guarantees_.drawable(waiter);
  const bool late = waiter.wait && round.now >= waiter.since + ledger_.wait_of(waiter.client);
  if (const Admission* ahead = waiter.regains ? nullptr : precedence_.ahead_of(waiter)) {
    if (!late) {
      requests_.note_withheld(waiter, round.now);
      return false;
    }
    if (!precedence_.may_pass_in_the_end(waiter, *ahead)) {
      refuse(waiter, Cause::timeout, round.now);
      return true;
    }
  }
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

Bytes Granter::in_kept_room(const Waiter& waiter) const {
  const DeviceAccount& totals = ledger_.device(waiter.device);
  const JobOnDevice& own = ledger_.job_on(waiter.job, waiter.device);
  const Bytes capacity = berths_.capacity_after(waiter.device);
  if (capacity == totals.capacity || waiter.regains || own.guarantee_covers(waiter.bytes))
    return 0_B;
  return (totals.committed + waiter.bytes - own.unused_guarantee()).beyond(capacity);
}

// Kept room delays a request for no longer than its job waits, and never fails it.
bool Granter::hold_back(const Waiter& waiter, Round& round) {
  const Bytes excess = in_kept_room(waiter).beyond(guarantees_.drawable(waiter));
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

// ---- Answers

void Granter::grant(const Waiter& waiter, TimePoint now) {
  const Waiter taken = requests_.take(waiter, now);
  const DeviceId device = taken.device;
  if (precedence_.ahead_of(taken) != nullptr) precedence_.let_pass(taken.blocked_job);
  const Bytes held = ledger_.job_on(taken.job, device).held;
  const Bytes lacking =
      std::max({ledger_.shortfall(taken.job, device, held + taken.bytes), in_kept_room(taken),
                taken.bytes.beyond(ledger_.under_user_cap(taken.job, device))});
  const Bytes drawn = std::min(lacking, guarantees_.drawable(taken));
  ledger_.set_held(taken.client, device, ledger_.held(taken.client, device) + taken.bytes);
  guarantees_.draw(taken.job, taken.blocked_job, device, drawn);
  ledger_.count(taken.job, device, [](Activity& activity) { ++activity.grants; });
  paces_.on_growth(taken.client, device, now);
  pulses_.on_growth(taken.client, /*waited=*/taken.counted_to.has_value(), now);
  turns_.on_growth(taken.client);
  headroom_.on_growth(device, now);
  sleepers_.on_growth(taken.blocked_job, now);
  actions_.emplace_back(action::Grant{taken.ticket});
}

void Granter::refuse(const Waiter& waiter, Cause cause, TimePoint now) {
  if (cause == Cause::deadlock) {
    for (const DeviceId device : ledger_.devices()) {
      for (const Waiter& other : requests_.on(device)) vain_waits_.give_hope(other);
    }
  }
  actions_.emplace_back(action::Refuse{requests_.take(waiter, now).ticket, cause});
}

}  // namespace vrampool::policy
