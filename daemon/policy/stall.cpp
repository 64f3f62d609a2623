// What happens when every job that could free memory is itself waiting for some.
#include <bit>

#include "daemon/policy/arbiter.hpp"

namespace vrampool {
namespace {

// One bit a device.
using DeviceSet = uint64_t;
DeviceSet bit(DeviceId device) { return DeviceSet{1} << number(device); }

}  // namespace

// The devices of one knot: each has waiters, and all its holders wait on devices of the knot.
// Devices that only wait for a knot are left out, since their jobs need not fail.
std::vector<DeviceId> Arbiter::stalled_devices() const {
  DeviceSet stalled = 0;
  std::unordered_map<JobId, DeviceSet> waits_on;
  for (const DeviceId device : device_ids_) {
    for (const Waiter& waiter : waiters(device)) waits_on[waiter.blocked_job()] |= bit(device);
    if (!waiters(device).empty() && !state(device).round.hopeful) stalled |= bit(device);
  }
  if (stalled == 0) return {};

  std::vector<DeviceSet> depends(devices_.size());
  const auto is_stuck = [&](JobId holder, DeviceId device) {
    if (!terms(holder).named) {
      const auto entry = waits_on.find(holder);
      if (entry == waits_on.end() || (entry->second & stalled) == 0) return false;
      depends[number(device)] |= entry->second & stalled;
    }
    // An absent client is most likely ending, and its bytes are about to come back.
    return std::ranges::all_of(ledger_.job(holder).clients, [&](ClientId client) {
      return clients_.at(client).present || !ledger_.held(client, device);
    });
  };
  for (DeviceSet before = 0; before != stalled;) {
    before = stalled;
    for (const DeviceId device : device_ids_) {
      depends[number(device)] = bit(device);
      if ((stalled & bit(device)) != 0 &&
          !std::ranges::all_of(ledger_.device(device).holders,
                               [&](JobId holder) { return is_stuck(holder, device); })) {
        stalled &= ~bit(device);
      }
    }
  }

  for (const DeviceId via : device_ids_) {
    for (DeviceSet& reach : depends) reach |= (reach & bit(via)) != 0 ? depends[number(via)] : 0;
  }
  DeviceSet knot = stalled;
  for (const DeviceId device : device_ids_) {
    const DeviceSet reach = depends[number(device)];
    if ((stalled & bit(device)) != 0 && std::popcount(reach) < std::popcount(knot)) knot = reach;
  }
  std::vector<DeviceId> devices = device_ids_;
  std::erase_if(devices, [&](DeviceId device) { return (knot & bit(device)) == 0; });
  return devices;
}

// Whether memory that the driver has yet to free would serve it. The queue for turns has no time
// limit, so it does not wait for what may never come.
bool Arbiter::awaits_driver(const Waiter& waiter) {
  const DeviceId device = waiter.device;
  if (!returning(device)) return false;
  const Bytes coming = returning(device) + reclaimable(waiter.job, device, Donors::all);
  if (!waiter.for_turn) return shortfall(waiter) <= coming;
  return !state(device).card.overdue &&
         ledger_.shortfall(waiter.job, device, high_mark(waiter)) <= coming;
}

// Tries everything else before it fails a request. True if it changed something.
bool Arbiter::break_stall() {
  const std::vector<DeviceId> devices = stalled_devices();
  const Waiter* victim = nullptr;
  const auto rank = [&](const Waiter& waiter) {
    // Failing a job that holds nothing would free nothing.
    const bool holds = std::ranges::any_of(devices, [&](DeviceId device) {
      return ledger_.job_on(waiter.job, device).charge() ||
             ledger_.job_on(waiter.blocked_job(), device).charge();
    });
    return std::tuple{holds, -terms(waiter.job).priority, waiter.blocked_job(), waiter.ticket};
  };
  for (const DeviceId device : devices) {
    for (const Waiter& waiter : waiters(device)) {
      if (waiter.for_turn) continue;
      if (const Bytes missing = shortfall(waiter); !missing || may_overdraw(waiter, missing)) {
        if (held_back(waiter)) return false;
        grant(waiter);
        return true;
      }
      // The rest of its claim is too little for it, and may be enough for another.
      const JobId blocked = waiter.blocked_job();
      if (const JobOnDevice& on_device = ledger_.job_on(blocked, device);
          on_device.claim > on_device.held) {
        ledger_.set_claim(blocked, device, on_device.held);
        return true;
      }
      if (victim == nullptr || rank(waiter) > rank(*victim)) victim = &waiter;
    }
  }
  const bool hopeful = std::ranges::any_of(devices, [&](DeviceId device) {
    return std::ranges::any_of(waiters(device), [&](auto& each) { return awaits_driver(each); });
  });
  for (const DeviceId device : devices) {
    if (run_a_queued_job(device, /*last_resort=*/victim == nullptr && !hopeful)) return true;
  }
  if (hopeful) return false;
  if (victim != nullptr) refuse(*victim, Cause::deadlock);
  return victim != nullptr;
}

// Starts the turn of the queued job with the smallest shortfall, residents before newcomers.
bool Arbiter::run_a_queued_job(DeviceId device, bool last_resort) {
  std::optional<std::tuple<bool, Bytes, Ticket, ClientId>> best;
  for (const Waiter& waiter : waiters(device)) {
    if (!waiter.for_turn) continue;
    const Bytes held = ledger_.job_on(waiter.job, device).held;
    const Bytes missing = ledger_.shortfall(waiter.job, device, high_mark(waiter));
    // Beside a request that is about to fail, only a job that may end up freeing memory is worth
    // running. Any other would take what is left, and then fail too.
    const bool mid_step = held > pace(waiter.client).floor + ledger_.device(device).free();
    if (!last_resort && (!held || shortfall(waiter) || (missing && !mid_step))) continue;
    const std::tuple candidate{!held, missing, waiter.ticket, waiter.client};
    if (!best || candidate < *best) best = candidate;
  }
  if (best) start_turn(std::get<ClientId>(*best), device);
  return best.has_value();
}

}  // namespace vrampool
