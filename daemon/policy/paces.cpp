#include "daemon/policy/paces.hpp"

namespace vrampool::policy {

void Paces::on_step(ClientId client, Bytes busy, Bytes peak_busy) {
  Pace& pace = paces_.at(client);
  pace = {pace.steps + 1, busy, std::max({pace.high, peak_busy, busy})};
}

bool Paces::learning(ClientId client) const {
  return ledger_.terms(ledger_.job_of(client)).turns == Turns::learned &&
         of(client).steps < learning_steps;
}

Bytes Paces::full_claim(ClientId client, DeviceId device) const {
  const JobId job = ledger_.job_of(client);
  const Bytes most = std::min(ledger_.ceiling(job, device), ledger_.device(device).capacity);
  if (learning(client)) return most;
  const bool learned = ledger_.terms(job).turns == Turns::learned;
  return std::min(most,
                  learned ? with_margin(of(client).high) : ledger_.allowance(job, device).peak);
}

Bytes Paces::high_mark(const Waiter& waiter) const {
  const DeviceId device = waiter.device;
  const Pace& own = of(waiter.client);
  Bytes mark = own.steps != 0 ? own.high : max_size;
  if (learning(waiter.client)) {
    mark = own.high;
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
