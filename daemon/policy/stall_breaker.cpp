#include "daemon/policy/stall_breaker.hpp"

#include <bit>

namespace vrampool::policy {
namespace {

// One bit a device.
using DeviceSet = uint64_t;
DeviceSet bit(DeviceId device) { return DeviceSet{1} << number(device); }

}  // namespace

// The devices of one knot: each has waiters, and all its holders wait on devices of the knot.
// Devices that only wait for a knot are left out, since their jobs need not fail.
std::vector<DeviceId> StallBreaker::stalled_devices(const Rounds& rounds) const {
  DeviceSet stalled = 0;
  std::unordered_map<JobId, DeviceSet> waits_on;
  for (const DeviceId device : ledger_.devices()) {
    for (const Waiter& waiter : requests_.on(device)) waits_on[waiter.blocked_job()] |= bit(device);
    if (!requests_.on(device).empty() && !rounds[number(device)].hopeful) stalled |= bit(device);
  }
  if (stalled == 0) return {};

  std::vector<DeviceSet> depends(ledger_.device_count());
  const auto is_stuck = [&](JobId holder, DeviceId device) {
    if (!ledger_.terms(holder).named) {
      const auto entry = waits_on.find(holder);
      if (entry == waits_on.end() || (entry->second & stalled) == 0) return false;
      depends[number(device)] |= entry->second & stalled;
    }
    // An absent client is most likely ending, and its bytes are about to come back.
    return std::ranges::all_of(ledger_.job(holder).clients, [&](ClientId client) {
      return ledger_.client(client).present || !ledger_.held(client, device);
    });
  };
  for (DeviceSet before = 0; before != stalled;) {
    before = stalled;
    for (const DeviceId device : ledger_.devices()) {
      depends[number(device)] = bit(device);
      if ((stalled & bit(device)) != 0 &&
          !std::ranges::all_of(ledger_.device(device).holders,
                               [&](JobId holder) { return is_stuck(holder, device); })) {
        stalled &= ~bit(device);
      }
    }
  }

  for (const DeviceId via : ledger_.devices()) {
    for (DeviceSet& reach : depends) reach |= (reach & bit(via)) != 0 ? depends[number(via)] : 0;
  }
  DeviceSet knot = stalled;
  for (const DeviceId device : ledger_.devices()) {
    const DeviceSet reach = depends[number(device)];
    if ((stalled & bit(device)) != 0 && std::popcount(reach) < std::popcount(knot)) knot = reach;
  }
  std::vector<DeviceId> devices = ledger_.devices();
  std::erase_if(devices, [&](DeviceId device) { return (knot & bit(device)) == 0; });
  return devices;
}

// Whether memory that the driver has yet to free would serve a request there. The queue for turns
// has no time limit, so it does not wait for what may never come.
bool StallBreaker::awaits_driver(DeviceId device, TimePoint now) const {
  const DeviceAccount& totals = ledger_.device(device);
  if (!totals.returning()) return false;
  Round round{device, now};
  return std::ranges::any_of(requests_.on(device), [&](const Waiter& waiter) {
    const Bytes coming =
        totals.returning() + reclaimer_.reclaimable(waiter.job, Donors::all, round);
    if (!waiter.for_turn) return granter_.shortfall(waiter) <= coming;
    return !totals.card.overdue &&
           ledger_.shortfall(waiter.job, device, paces_.high_mark(waiter)) <= coming;
  });
}

bool StallBreaker::break_stall(Rounds& rounds, TimePoint now) {
  const std::vector<DeviceId> devices = stalled_devices(rounds);
  const Waiter* victim = nullptr;
  const auto rank = [&](const Waiter& waiter) {
    // Failing a job that holds nothing would free nothing.
    const bool holds = std::ranges::any_of(devices, [&](DeviceId device) {
      return ledger_.job_on(waiter.job, device).charge() ||
             ledger_.job_on(waiter.blocked_job(), device).charge();
    });
    return std::tuple{holds, -ledger_.terms(waiter.job).priority, waiter.blocked_job(),
                      waiter.ticket};
  };
  for (const DeviceId device : devices) {
    for (const Waiter& waiter : requests_.on(device)) {
      if (waiter.for_turn) continue;
      if (const Bytes missing = granter_.shortfall(waiter);
          !missing || headroom_.may_overdraw(waiter, missing)) {
        if (granter_.hold_back(waiter, rounds[number(device)])) return false;
        granter_.grant(waiter, now);
        return true;
      }
      // The rest of its claim is too little for it, and may be enough for another.
      const JobId blocked = waiter.blocked_job();
      if (const JobOnDevice& own = ledger_.job_on(blocked, device); own.claim > own.held) {
        ledger_.set_claim(blocked, device, own.held);
        return true;
      }
      if (victim == nullptr || rank(waiter) > rank(*victim)) victim = &waiter;
    }
  }
  const bool hopeful =
      std::ranges::any_of(devices, [&](DeviceId device) { return awaits_driver(device, now); });
  for (const DeviceId device : devices) {
    if (run_a_queued_job(device, /*last_resort=*/victim == nullptr && !hopeful, now)) return true;
  }
  if (hopeful) return false;
  if (victim != nullptr) granter_.refuse(*victim, Cause::deadlock, now);
  return victim != nullptr;
}

// Starts the turn of the queued job with the smallest shortfall, residents before newcomers.
bool StallBreaker::run_a_queued_job(DeviceId device, bool last_resort, TimePoint now) {
  std::optional<std::tuple<bool, Bytes, Ticket, ClientId>> best;
  for (const Waiter& waiter : requests_.on(device)) {
    if (!waiter.for_turn) continue;
    const Bytes held = ledger_.job_on(waiter.job, device).held;
    const Bytes missing = ledger_.shortfall(waiter.job, device, paces_.high_mark(waiter));
    // Beside a request that is about to fail, only a job that may end up freeing memory is worth
    // running. Any other would take what is left, and then fail too.
    const bool mid_step = held > paces_.of(waiter.client).floor + ledger_.device(device).free();
    if (!last_resort && (!held || granter_.shortfall(waiter) || (missing && !mid_step))) continue;
    const std::tuple candidate{!held, missing, waiter.ticket, waiter.client};
    if (!best || candidate < *best) best = candidate;
  }
  if (best) turns_.start(std::get<ClientId>(*best), device, now);
  return best.has_value();
}

}  // namespace vrampool::policy
