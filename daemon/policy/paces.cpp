#include "daemon/policy/paces.hpp"

namespace vrampool::policy {

void Paces::on_steps(ClientId client, uint64_t count, Bytes busy, Bytes peak_busy, TimePoint at) {
  Known& pace = paces_.at(client);
  pace.steps += count;
  pace.floor = busy;
  pace.high = std::max({pace.high, peak_busy, busy});
  if (at >= pace.record.set_at) pace.record.steps_since += count;
}

void Paces::on_growth(ClientId client, DeviceId device, TimePoint now) {
  Known& pace = paces_.at(client);
  const Bytes held = ledger_.held(client, device);
  pace.held_lately.note(held);
  if (pace.record.is_broken_by(held)) pace.record = {held, now};
}

void Paces::forget_lately(ClientId client) {
  Known& pace = paces_.at(client);
  pace.held_lately = {};
  pace.record = {};
}

void Paces::rotate_peaks() {
  for (auto& [client, pace] : paces_) {
    pace.held_lately.rotate(std::ranges::max(ledger_.client(client).held));
    pace.record.held = std::min(pace.record.held, pace.held_lately.get());
  }
}

Bytes Paces::high_lately(ClientId client, DeviceId device) const {
  const Known& pace = paces_.at(client);
  const Bytes held = std::max(pace.held_lately.get(), ledger_.held(client, device));
  // Some of that may have been idle throughout.
  return pace.record.steps_since != 0 ? std::min(held, pace.high) : held;
}

bool Paces::learning(ClientId client) const {
  return ledger_.terms(ledger_.job_of(client)).turns == Turns::learned &&
         of(client).marked < learning_steps;
}

Bytes Paces::full_claim(ClientId client, DeviceId device) const {
  const JobId job = ledger_.job_of(client);
  const Bytes most = std::min(ledger_.ceiling(job, device), ledger_.device(device).capacity);
  if (learning(client)) return most;
  if (ledger_.terms(job).turns == Turns::learned)
    return std::min(most, with_margin(of(client).high) + credit(client, device));
  const Bytes given = ledger_.allowance(job, device).peak;
  if (!ledger_.terms(job).courtesy) return std::min(most, given);
  const Bytes high = high_lately(client, device);
  const Bytes whole = high + credit(client, device);
  return std::min(most, given ? std::max(given, whole) : whole + margin(paces_.at(client), high));
}

// It goes as the peak is confirmed, so that jobs which fit side by side run so.
Bytes Paces::margin(const Known& pace, Bytes high) {
  if (pace.steps == 0) return 0_B;
  // A first batch can be a fraction of the longest.
  if (pace.steps < learning_steps) return high * 3;
  const Bytes full = with_margin(high) - high;
  if (pace.record.steps_since < learning_steps) return full;
  return pace.varies ? full * learning_steps / pace.record.steps_since : 0_B;
}

Bytes Paces::high_mark(const Waiter& waiter) const {
  const DeviceId device = waiter.device;
  const Pace& own = of(waiter.client);
  Bytes mark = own.steps != 0 ? own.high + credit(waiter.client, device) : max_size;
  if (learning(waiter.client)) {
    mark = own.high + credit(waiter.client, device);
    for (const JobId resident : ledger_.device(device).holders) {
      if (ledger_.terms(resident).turns == Turns::none) continue;
      mark = std::max(
          {mark, ledger_.allowance(resident, device).peak, ledger_.job_on(resident, device).held});
      for (const ClientId client : ledger_.job(resident).clients) {
        mark = std::max(mark, of(client).high);
      }
    }
  }
  return std::max(std::min(mark, full_claim(waiter.client, device)),
                  ledger_.job_on(waiter.job, device).held + waiter.bytes);
}

}  // namespace vrampool::policy
