#include "daemon/policy/vain_waits.hpp"

namespace vrampool::policy {
namespace {

// After a client's last refusal. A need that comes later is no part of the same search.
constexpr Duration memory_span = 10min;
// While the client is not waiting, so that its record does not slow every grant.
constexpr Duration observing_period = 100ms;

}  // namespace

Bytes VainWaits::reach(ClientId client, Round& round) const {
  const JobId job = ledger_.job_of(client);
  const DeviceAccount& totals = ledger_.device(round.device);
  const JobOnDevice& own = ledger_.job_on(job, round.device);
  const Bytes siblings =
      (own.held - reclaimer_.idle(job, round)).beyond(ledger_.held(client, round.device));
  return (totals.capacity + totals.returning() + turns_.freed_by_yields(job, round))
      .beyond(totals.charged - own.charge() + siblings);
}

void VainWaits::observe(Round& round) {
  auto& outcomes = outcomes_[number(round.device)];
  std::erase_if(outcomes, [&](const auto& each) { return round.now >= each.second.stands_until; });
  for (auto& [client, outcome] : outcomes) {
    if (round.now < outcome.observed_at + observing_period) continue;
    outcome.observed_at = round.now;
    outcome.best = std::max(outcome.best, reach(client, round));
  }

  auto& under_way = under_way_[number(round.device)];
  if (!requests_.any_waits(round.device)) return under_way.clear();
  for (const Waiter& waiter : requests_.on(round.device)) {
    if (!waiter.wait || !waiter.counted_to) continue;
    Bytes& best = watch_of(waiter).best;
    best = std::max(best, reach(waiter.client, round));
  }
  if (under_way.size() <= 2 * requests_.on(round.device).size()) return;
  std::erase_if(under_way, [&](const auto& each) {
    return std::ranges::count(requests_.on(round.device), each.first, &Waiter::ticket) == 0;
  });
}

bool VainWaits::is_hopeless(const Waiter& waiter, Round& round) const {
  const auto& outcomes = outcomes_[number(round.device)];
  const auto found = outcomes.find(waiter.client);
  if (found == outcomes.end() || !waiter.wait) return false;
  const Outcome& outcome = found->second;
  const auto& under_way = under_way_[number(round.device)];
  const auto watch = under_way.find(waiter.ticket);
  // One that was waiting already keeps its chance, and so does one that has a longer wait by now.
  if (waiter.since < outcome.came_at || ledger_.wait_of(waiter.client) > outcome.waited ||
      (watch != under_way.end() && watch->second.has_hope)) {
    return false;
  }
  return ledger_.held(waiter.client, round.device) + waiter.bytes >
         std::max(outcome.best, reach(waiter.client, round));
}

void VainWaits::on_timeout(const Waiter& waiter, Round& round) {
  const Duration wait = ledger_.wait_of(waiter.client);
  if (waiter.on_behalf_of || wait == 0s) return;
  outcomes_[number(round.device)][waiter.client] = {
      .best = std::max(watch_of(waiter).best, reach(waiter.client, round)),
      .waited = wait,
      .came_at = round.now,
      .stands_until = round.now + memory_span};
}

void VainWaits::on_spared(const Waiter& waiter, TimePoint now) {
  Outcome& outcome = outcomes_[number(waiter.device)].at(waiter.client);
  outcome.stands_until = now + memory_span;
  outcome.spared = true;
}

bool VainWaits::was_spared(ClientId client, DeviceId device) const {
  const auto found = outcomes_[number(device)].find(client);
  return found != outcomes_[number(device)].end() && found->second.spared;
}

void VainWaits::remove_client(ClientId client) {
  for (auto& outcomes : outcomes_) outcomes.erase(client);
}

}  // namespace vrampool::policy
