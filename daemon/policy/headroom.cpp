// Memory that the pool leaves to what is outside it, and takes idle chunks back for.
#include "daemon/policy/arbiter.hpp"

namespace vrampool {
namespace {

constexpr Duration longest_rest = 64s;

}  // namespace

void Arbiter::set_card(DeviceId device, const Card& card) {
  DeviceState& here = state(device);
  // Nothing says whose memory it is, so what comes while contexts are expected is taken for them.
  here.shown =
      std::min(here.shown + card.outside - here.card.outside, card.context * here.berths.size());
  if (card.outside > here.card.outside) here.rest.headroom_until = {};
  here.card = card;
}

Bytes Arbiter::occupied(DeviceId device) const {
  return ledger_.device(device).held + ballast(device);
}

Bytes Arbiter::wanted_back(DeviceId device, bool with_spare) const {
  const Card& card = state(device).card;
  const Bytes free = card.headroom + kept(device);
  return occupied(device) + std::max(free, with_spare ? card.spare : 0_B) - card.left;
}

bool Arbiter::wants_idle(DeviceId device) const {
  return contended(device) || wanted_back(device, /*with_spare=*/true);
}

void Arbiter::restore_headroom(DeviceId device) {
  Rest& rest = state(device).rest;
  const bool starting = !!kept(device);
  if (!starting && now_ < rest.headroom_until) return;
  if (const Bytes bytes = wanted_back(device, now_ >= rest.spare_until)) {
    const size_t before = actions_.size();
    reclaim(no_job, device, Donors::any_unguaranteed, bytes);
    rest.disturbed |= !starting && actions_.size() != before;
  }
}

// A trainer whose peak lies in that room has it idle between all its steps. Each time that it must
// grow back, it is left alone for twice as long.
void Arbiter::note_growth(DeviceId device) {
  if (!wanted_back(device, /*with_spare=*/true)) return;
  Rest& rest = state(device).rest;
  if (std::exchange(rest.disturbed, false)) rest.length = std::min(rest.length * 2, longest_rest);
  rest.spare_until = now_ + rest.length;
  if (occupied(device) > state(device).card.usable()) rest.headroom_until = rest.spare_until;
}

// The headroom is worth less than a guarantee, and than a job that ran in what was taken from it.
bool Arbiter::may_overdraw(const Waiter& waiter, Bytes missing) const {
  const DeviceId device = waiter.device;
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes former = clients_.at(waiter.client).holdings[number(device)].former;
  return missing <= std::min(totals.size, state(device).card.left) - totals.capacity &&
         (is_guaranteed(waiter) || ledger_.held(waiter.client, device) + waiter.bytes <= former);
}

// By how much the capacity will rise once the driver has freed what has been let go.
Bytes Arbiter::returning(DeviceId device) const {
  const DeviceAccount& totals = ledger_.device(device);
  return std::min(state(device).card.returning, totals.size - totals.capacity);
}

Duration Arbiter::grace_for_driver(DeviceId device, Bytes missing) const {
  return missing <= returning(device) && !state(device).card.overdue ? driver_patience : 0s;
}

}  // namespace vrampool
