// The room that is kept for contexts to come, and what it means for requests.
#include "daemon/policy/arbiter.hpp"

namespace vrampool {
namespace {

// A process that has chosen its GPU has this long to turn to the others that it sees.
constexpr Duration second_thought = 2s;

}  // namespace

void Arbiter::on_context(ClientId client, DeviceId device, TimePoint now) {
  DeviceState& here = state(device);
  here.shown -= here.card.context * std::erase_if(here.berths, [&](const Berth& berth) {
                  return berth.client == client;
                });
  for (DeviceState& other : devices_) {
    for (Berth& berth : other.berths) {
      if (berth.client == client) berth.until = std::min(berth.until, now + second_thought);
    }
  }
}

Bytes Arbiter::kept(DeviceId device) const {
  const DeviceState& here = state(device);
  return here.card.context * here.berths.size() - here.shown + here.clearing;
}

// What the capacity will be once the expected contexts are there, and `more`.
Bytes Arbiter::capacity_after(DeviceId device, Bytes more) const {
  const Bytes capacity = ledger_.device(device).capacity;
  const Bytes coming = kept(device) + more;
  return coming ? std::min(capacity, state(device).card.usable() - coming) : capacity;
}

// A job's context goes before its own eager guarantee, which is of no use without one.
Bytes Arbiter::ballast(DeviceId device) const {
  const DeviceState& here = state(device);
  const DeviceAccount& totals = ledger_.device(device);
  if (!totals.unmade) return 0_B;
  Bytes own;
  Bytes contexts;
  const auto count = [&](ClientId client) {
    const JobOnDevice& on_device = ledger_.job_on(ledger_.client(client).job, device);
    if (on_device.eager) own += std::min(on_device.guarantee - on_device.held, here.card.context);
    contexts += here.card.context;
  };
  for (const Berth& berth : here.berths) count(berth.client);
  for (const Start& start : starts_) {
    if (std::ranges::count(start.devices, device) != 0) count(start.client);
  }
  const Bytes excess = totals.held + totals.unmade + (contexts - here.shown) - here.card.left;
  return totals.unmade - std::min(own, excess);
}

// Kept room delays a request for no longer than its job waits, and never fails it.
bool Arbiter::held_back(const Waiter& waiter) {
  const DeviceId device = waiter.device;
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes capacity = capacity_after(device);
  if (capacity == totals.capacity || is_guaranteed(waiter)) return false;
  const JobOnDevice& on_device = ledger_.job_on(waiter.job, device);
  const Bytes excess =
      totals.committed + (waiter.bytes - (on_device.guarantee - on_device.held)) - capacity;
  if (!excess) return false;
  if (!waiter.wait) return true;

  const TimePoint deadline = waiter.since + terms(waiter.job).wait;
  const bool by_reclaim = reclaimable(waiter.job, device, Donors::any_unguaranteed) >= excess;
  if (now_ >= deadline + (by_reclaim ? reclaim_patience : 0s)) return false;
  if (by_reclaim) reclaim(waiter.job, device, Donors::any_unguaranteed, excess);
  state(device).round.hopeful = true;
  return true;
}

}  // namespace vrampool
