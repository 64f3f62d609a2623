// Each device's queue of requests, served by priority and then arrival.
#include "daemon/policy/arbiter.hpp"

namespace vrampool {

std::vector<Action> Arbiter::decide(TimePoint now) {
  now_ = now;
  // Each further pass follows the end of a turn or the answer to a request, so there are few.
  for (bool again = true; again;) {
    serve_admissions();
    serve_starts();
    again = false;
    for (const DeviceId device : device_ids_) {
      serve(device);
      again |= steer_turns(device);
    }
    again = again || break_stall();
  }
  for (const DeviceId device : device_ids_) restore_headroom(device);
  for (DeviceState& device : devices_) {
    for (Waiter& waiter : device.waiters) {
      // As it goes on, or a long wait would show as none, and then as a spike.
      count_wait(waiter);
      if (std::exchange(waiter.counted_to, now_)) continue;
      ledger_.count(waiter.job, waiter.device, [](Activity& activity) { ++activity.waits; });
    }
  }
  return std::exchange(actions_, {});
}

bool Arbiter::contended(DeviceId device) const {
  return std::ranges::any_of(waiters(device), [](const Waiter& each) { return each.wait; }) ||
         std::ranges::any_of(admissions_, [&](const auto& each) { return !!rise(each, device); }) ||
         std::ranges::any_of(starts_, [&](const Start& each) {
           return std::ranges::count(each.devices, device) != 0;
         });
}

void Arbiter::serve(DeviceId device) {
  std::vector<Waiter>& queue = state(device).waiters;
  std::sort(queue.begin(), queue.end(), [&](const Waiter& a, const Waiter& b) {
    return std::pair{-terms(a.job).priority, a.ticket} <
           std::pair{-terms(b.job).priority, b.ticket};
  });
  while (serve_next(device)) {
  }
  std::erase_if(queue, [&](const Waiter& waiter) {
    if (waiter.wait || now_ < waiter.not_before) return false;
    const JobOnDevice& on_device = ledger_.job_on(waiter.job, device);
    const Bytes uncharged = may_pass(waiter) ? ledger_.device(device).free() : 0_B;
    const Bytes unkept = capacity_after(device) - ledger_.device(device).committed;
    const Bytes bytes =
        std::min(available(waiter.job, device, uncharged),
                 on_device.guarantee - on_device.held + (waiter.for_turn ? 0_B : unkept));
    actions_.emplace_back(action::Full{waiter.ticket, bytes});
    return true;
  });
}

bool Arbiter::serve_next(DeviceId device) {
  DeviceState& here = state(device);
  here.round = here.after_admissions;
  for (Waiter& waiter : here.waiters) classify(waiter);
  const Waiter* next_turn = next_for_turn(device);
  for (const Waiter& waiter : here.waiters) {
    if (now_ < waiter.not_before) {
      here.round.hopeful = true;
    } else if (waiter.bytes > std::min(ledger_.under_limit(waiter.job, device),
                                       ledger_.under_user_cap(waiter.job, device)) ||
               ledger_.job_on(waiter.job, device).held + waiter.bytes >
                   ledger_.device(device).size) {
      if (serve_over_cap(waiter)) return true;
    } else if (waiter.for_turn ? &waiter == next_turn && serve_turn(waiter)
                               : serve_memory(waiter)) {
      return true;
    }
  }
  return false;
}

// Waiting for strangers cannot help here. Only idle chunks under the same cap can.
bool Arbiter::serve_over_cap(const Waiter& waiter) {
  if (!waiter.wait) return false;
  const JobId job = waiter.job;
  const DeviceId device = waiter.device;
  const bool late = !waiter.for_turn && now_ >= waiter.since + terms(job).wait + reclaim_patience;
  const Bytes under_size = ledger_.device(device).size - ledger_.job_on(job, device).held;
  const std::array<std::tuple<Bytes, Donors, Cause>, 3> caps{{
      {ledger_.under_limit(job, device), Donors::same_job, Cause::limit},
      {ledger_.under_user_cap(job, device), Donors::same_user, Cause::user_cap},
      {under_size, Donors::same_job, Cause::oversize},
  }};
  for (const auto& [under, donors, cause] : caps) {
    const Bytes excess = waiter.bytes - under;
    if (!excess) continue;
    if (late || reclaimable(job, device, donors) < excess) {
      refuse(waiter, cause);
      return true;
    }
    reclaim(job, device, donors, excess);
    break;
  }
  state(device).round.hopeful = true;
  return false;
}

bool Arbiter::serve_memory(const Waiter& waiter) {
  const JobId job = waiter.job;
  const DeviceId device = waiter.device;
  Round& round = state(device).round;
  const JobOnDevice& on_device = ledger_.job_on(job, device);
  const TimePoint deadline = waiter.since + terms(job).wait;
  const bool late = waiter.wait && now_ >= deadline;
  const bool promised = on_device.held + waiter.bytes <= on_device.promised();

  const Bytes missing = shortfall(waiter);
  // Even a job that does not wait gets its neighbours' idle chunks.
  const bool by_reclaim = missing && waiter.wait && now_ < deadline + reclaim_patience &&
                          reclaimable(job, device, Donors::all) >= missing;
  if (!missing || (waiter.wait && !by_reclaim && may_overdraw(waiter, missing))) {
    // Its place in the queue may delay a request, and never fails it.
    if (!promised && !late && !may_pass(waiter)) return false;
    if (held_back(waiter)) return false;
    grant(waiter);
    return true;
  }
  if (!waiter.wait) return false;

  if (by_reclaim) {
    if (!round.reclaiming) reclaim(job, device, Donors::all, missing);
    round.reclaiming = round.hopeful = true;
    return false;
  }
  if (now_ >= deadline + grace_for_driver(device, missing)) {
    refuse(waiter, Cause::timeout);
    return true;
  }
  // Nobody is made to wait for the driver but those who must.
  if (!round.blocked_at && missing > returning(device)) round.blocked_at = terms(job).priority;
  round.wants_yield |= slack_beside(job, device).by_yield >= missing;
  return false;
}

Bytes Arbiter::shortfall(const Waiter& waiter) const {
  const DeviceAccount& totals = ledger_.device(waiter.device);
  const Bytes held = ledger_.job_on(waiter.job, waiter.device).held;
  // Programs outside the pool can take the memory behind a promise.
  return std::max(ledger_.shortfall(waiter.job, waiter.device, held + waiter.bytes),
                  totals.held + waiter.bytes - totals.capacity);
}

bool Arbiter::is_guaranteed(const Waiter& waiter) const {
  const JobOnDevice& on_device = ledger_.job_on(waiter.job, waiter.device);
  return on_device.held + waiter.bytes <= on_device.guarantee;
}

// Whether it may take free memory that earlier requests are waiting for. A job that holds memory
// may, unless they outrank it: it frees none until it gets to the end of its step.
bool Arbiter::may_pass(const Waiter& waiter) const {
  const Round& round = state(waiter.device).round;
  if (round.reclaiming) return false;
  return !round.blocked_at || (ledger_.job_on(waiter.job, waiter.device).held &&
                               terms(waiter.job).priority >= *round.blocked_at);
}

Bytes Arbiter::available(JobId job, DeviceId device, Bytes uncharged) const {
  const JobOnDevice& on_device = ledger_.job_on(job, device);
  return std::min({on_device.charge() - on_device.held + uncharged,
                   ledger_.under_limit(job, device), ledger_.under_user_cap(job, device)});
}

Bytes Arbiter::room(JobId job, DeviceId device, TimePoint now) {
  now_ = now;
  state(device).round = {};
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes idle = reclaimable(job, device, Donors::other_jobs);
  return std::min(available(job, device, capacity_after(device) + idle - totals.charged),
                  totals.capacity + idle - totals.held);
}

// A job's `wait` starts when its request leaves the queue for turns.
void Arbiter::classify(Waiter& waiter) {
  if (needs_turn(waiter) == waiter.for_turn) return;
  count_wait(waiter);
  waiter.for_turn = !waiter.for_turn;
  waiter.since = now_;
  if (waiter.counted_to) waiter.counted_to = now_;
}

void Arbiter::count_wait(const Waiter& waiter) {
  if (!waiter.counted_to || now_ < *waiter.counted_to) return;
  ledger_.count(waiter.job, waiter.device, [&](Activity& activity) {
    (waiter.for_turn ? activity.queued : activity.waited) += now_ - *waiter.counted_to;
  });
}

Waiter Arbiter::take(const Waiter& waiter) {
  const Waiter taken = waiter;
  count_wait(taken);
  std::vector<Waiter>& queue = state(taken.device).waiters;
  queue.erase(queue.begin() + (&waiter - queue.data()));
  return taken;
}

void Arbiter::grant(const Waiter& waiter) {
  const Waiter taken = take(waiter);
  ledger_.set_held(taken.client, taken.device,
                   ledger_.held(taken.client, taken.device) + taken.bytes);
  ledger_.count(taken.job, taken.device, [](Activity& activity) { ++activity.grants; });
  note_growth(taken.device);
  actions_.emplace_back(action::Grant{taken.ticket});
}

void Arbiter::refuse(const Waiter& waiter, Cause cause) {
  const Waiter taken = take(waiter);
  actions_.emplace_back(action::Refuse{taken.ticket, cause});
}

}  // namespace vrampool
