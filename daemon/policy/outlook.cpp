#include "daemon/policy/outlook.hpp"

namespace vrampool::policy {
namespace {

// A job is at rest this long after its last allocation or free.
constexpr Duration until_rest = 5s;
// The same, if it goes in steps. A checkpoint or the start of an epoch can lie between two.
constexpr Duration until_rest_from_steps = 30s;
// Longer than a large model takes to load.
constexpr Duration steadiness = 10min;

}  // namespace

void Outlook::remove_client(ClientId client) {
  for (const DeviceId device : ledger_.devices()) {
    if (seen_.erase({client, device}) != 0) on_trim(ledger_.job_of(client), device);
    for (auto& [job, on_devices] : jobs_) on_devices[number(device)].told.erase(client);
  }
}

void Outlook::on_signs(ClientId client, DeviceId device, const Signs& signs, TimePoint now) {
  const Seen before = std::exchange(seen_[{client, device}], {signs.allocations, signs.idle});
  if (signs.allocations == before.allocations && signs.idle <= before.idle) return;
  Neighbour& own = jobs_.at(ledger_.job_of(client))[number(device)];
  own.rests_at =
      std::max(own.rests_at, now + (signs.returns.count > 1 ? until_rest_from_steps : until_rest));
}

void Outlook::on_return(ClientId client, DeviceId device) {
  const JobId job = ledger_.job_of(client);
  Bytes& high = jobs_.at(job)[number(device)].high;
  high = std::max(high, ledger_.job_on(job, device).held);
}

void Outlook::on_trim(JobId job, DeviceId device) {
  Neighbour& own = jobs_.at(job)[number(device)];
  own.high = 0_B;
  own.told.clear();
}

Bytes Outlook::need(JobId job, const Neighbour& neighbour, const Round& round) const {
  const JobOnDevice& theirs = ledger_.job_on(job, round.device);
  const auto waits = [&](ClientId client) { return requests_.waits(client, round.device); };
  if (round.now >= neighbour.rests_at && std::ranges::none_of(ledger_.job(job).clients, waits)) {
    return theirs.held - reclaimer_.idle(job, round);
  }
  return std::max(theirs.held, std::min(neighbour.high, theirs.peak.get()));
}

Bytes Outlook::room(ClientId client, DeviceId device, TimePoint now) {
  const JobId asker = ledger_.job_of(client);
  Bytes taken;
  for (auto& [job, on_devices] : jobs_) {
    if (job == asker) continue;
    Neighbour& neighbour = on_devices[number(device)];
    const Bytes needed = need(job, neighbour, {device, now});
    Told& told = neighbour.told[client];
    if (needed >= told.bytes || now >= told.stands_until) told = {needed, now + steadiness};
    taken += std::max(told.bytes, ledger_.job_on(job, device).guarantee);
  }
  const JobOnDevice& own = ledger_.job_on(asker, device);
  const Bytes capacity = ledger_.device(device).capacity;
  // A job that has asked for turns gets its peak, however many others take them.
  const Bytes peak =
      ledger_.terms(asker).turns == Turns::declared ? ledger_.allowance(asker, device).peak : 0_B;
  const Bytes promised = std::min(std::max(own.guarantee, peak), capacity);
  // The driver has that free, and the program knows nothing of it.
  const Role& role = ledger_.role(client);
  const Bytes unused_credit =
      role.twin && !role.counter ? reclaimer_.idle(*role.twin, {device, now}) : 0_B;
  return std::min({std::max(capacity.beyond(taken), promised).beyond(own.held - unused_credit),
                   ledger_.under_limit(asker, device),
                   ledger_.under_user_cap(asker, device) + unused_credit});
}

}  // namespace vrampool::policy
