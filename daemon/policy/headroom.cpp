#include "daemon/policy/headroom.hpp"

namespace vrampool::policy {
namespace {

constexpr Duration longest_rest = 64s;
constexpr JobId no_job{};

}  // namespace

// The headroom is worth less than a guarantee, and than a job that ran in what was taken from it.
// And it is there for what libraries allocate beside a heap.
bool Headroom::may_overdraw(const Waiter& waiter, Bytes missing) const {
  const DeviceId device = waiter.device;
  if (missing > ledger_.device(device).overdraft()) return false;
  return waiter.regains || ledger_.role(waiter.client).is_beside_heap() ||
         ledger_.job_on(waiter.job, device).guarantee_covers(waiter.bytes) ||
         ledger_.held(waiter.client, device) + waiter.bytes <=
             reclaimer_.held_before(waiter.client, device);
}

void Headroom::on_card(DeviceId device, const Card& before) {
  if (ledger_.device(device).card.outside > before.outside) {
    rests_[number(device)].headroom_until = {};
  }
}

// A trainer whose peak lies in that room has it idle between all its steps. Each time that it must
// grow back, it is left alone for twice as long.
void Headroom::on_growth(DeviceId device, TimePoint now) {
  if (!is_short(device)) return;
  Rest& rest = rests_[number(device)];
  if (std::exchange(rest.disturbed, false)) rest.length = std::min(rest.length * 2, longest_rest);
  rest.spare_until = now + rest.length;
  if (starts_.occupied(device) > ledger_.device(device).card.usable()) {
    rest.headroom_until = rest.spare_until;
  }
}

void Headroom::end_rest(DeviceId device) {
  Rest& rest = rests_[number(device)];
  rest.headroom_until = rest.spare_until = {};
}

void Headroom::restore(const Round& round) {
  Rest& rest = rests_[number(round.device)];
  const bool starting = !!berths_.kept(round.device);
  if (!starting && round.now < rest.headroom_until) return;
  if (const Bytes bytes = wanted_back(round.device, round.now >= rest.spare_until)) {
    const bool asked = reclaimer_.reclaim(no_job, Donors::processes, bytes, round);
    rest.disturbed |= asked && !starting;
  }
  // Room for a context that may never come is not worth a cached segment.
  const Bytes usable = ledger_.device(round.device).card.usable();
  if (const Bytes bytes = starts_.occupied(round.device).beyond(usable)) {
    if (ledger_.cached(round.device)) {
      reclaimer_.reclaim(no_job, Donors::any_unguaranteed, bytes, round);
    }
  }
}

Bytes Headroom::wanted_back(DeviceId device, bool with_spare) const {
  const Card& card = ledger_.device(device).card;
  const Bytes free = std::max(card.headroom + berths_.kept(device), with_spare ? card.spare : 0_B);
  return (starts_.occupied(device) + free).beyond(card.left);
}

}  // namespace vrampool::policy
