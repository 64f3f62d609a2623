#include "daemon/policy/wait_graph.hpp"

#include <bit>

namespace vrampool::policy {
namespace {

// One bit a device.
using DeviceSet = uint64_t;
DeviceSet bit(DeviceId device) { return DeviceSet{1} << number(device); }

}  // namespace

// ---- The edges

std::set<ClientId> WaitGraph::blocked_by(const Waiters& waiters) const {
  std::set<ClientId> blocked;
  for (const Waiter* waiter : waiters) blocked.insert(waiter->blocked_client());
  for (size_t before = 0; before != blocked.size();) {
    before = blocked.size();
    for (const auto& [client, filler] : ties_.fillers) {
      if (blocked.contains(filler) && ledger_.has_client(client)) blocked.insert(client);
    }
  }
  return blocked;
}

// An absent client is most likely ending, and its bytes are about to come back.
bool WaitGraph::is_stuck(ClientId client, const Stuck& stuck) const {
  if (!ledger_.client(client).present) return false;
  const auto [first, last] = ties_.users.equal_range(client);
  const std::optional<ClientId>& twin = ledger_.role(client).twin;
  return stuck.contains(client) || (twin && stuck.contains(*twin)) ||
         std::any_of(first, last, [&](const auto& tie) { return stuck.contains(tie.second); });
}

// Leaves out named segments, but for those that are going: they may be kept for ever.
bool WaitGraph::may_free_memory(JobId job, const Stuck& stuck, DeviceId device) const {
  const JobAccount& account = ledger_.job(job);
  const auto goes_on = [&](ClientId client) {
    return account.terms.named ? !ledger_.client(client).present : !is_stuck(client, stuck);
  };
  const auto holds_and_goes_on = [&](ClientId client) {
    return ledger_.held(client, device) && goes_on(client);
  };
  return std::ranges::all_of(account.clients, goes_on) ||
         std::ranges::any_of(account.clients, holds_and_goes_on);
}

// What the job's stuck processes hold and use. While it has any, its guarantee stays too.
Bytes WaitGraph::kept_by(JobId job, const Stuck& stuck, const Round& round) const {
  std::optional<Bytes> held;
  for (const ClientId client : ledger_.job(job).clients) {
    if (is_stuck(client, stuck)) held = held.value_or(0_B) + ledger_.held(client, round.device);
  }
  if (!held) return 0_B;
  const JobOnDevice& own = ledger_.job_on(job, round.device);
  return std::max(std::min(*held, own.held - reclaimer_.idle(job, round)), own.guarantee);
}

// With nothing left outside the pool but the contexts of those that are stuck.
Bytes WaitGraph::best_capacity(DeviceId device, const Stuck& stuck) const {
  const DeviceAccount& totals = ledger_.device(device);
  const uint64_t staying = std::ranges::count_if(stuck, [&](ClientId client) {
    return ledger_.held(client, device) || ledger_.client(client).contexts.contains(device);
  });
  const uint64_t contexts = totals.card.contexts - std::min(totals.card.contexts, staying);
  const Bytes outside =
      std::min(totals.card.outside, totals.card.foreign + totals.card.context * contexts);
  return std::min(totals.size, totals.capacity + totals.returning() + outside);
}

// ---- Who is left

// Whoever may be served may go on, and so may serve others in turn.
WaitGraph::Waiters WaitGraph::reduce(const Rounds& rounds, const Release& release) const {
  Waiters waiters;
  for (const Round& round : rounds) {
    if (round.hopeful) continue;
    for (const Waiter& waiter : requests_.on(round.device)) waiters.push_back(&waiter);
  }
  for (size_t before = 0; !waiters.empty() && before != waiters.size();) {
    before = waiters.size();
    const Stuck stuck = blocked_by(waiters);
    for (const Round& round : rounds) {
      if (!requests_.on(round.device).empty()) release(waiters, stuck, round);
    }
  }
  return waiters;
}

WaitGraph::Waiters WaitGraph::standstill(const Rounds& rounds) const {
  return reduce(rounds, [&](Waiters& waiters, const Stuck& stuck, const Round& round) {
    const auto may_free = [&](JobId job) { return may_free_memory(job, stuck, round.device); };
    if (std::ranges::none_of(ledger_.device(round.device).holders, may_free)) return;
    std::erase_if(waiters, [&](const Waiter* waiter) { return waiter->device == round.device; });
  });
}

WaitGraph::Waiters WaitGraph::deadlock(const Rounds& rounds) const {
  return innermost(reduce(rounds, [&](Waiters& waiters, const Stuck& stuck, const Round& round) {
    const DeviceId device = round.device;
    const Bytes capacity = best_capacity(device, stuck);
    Bytes kept;
    for (const JobId job : ledger_.device(device).holders) kept += kept_by(job, stuck, round);
    std::erase_if(waiters, [&](const Waiter* waiter) {
      if (waiter->device != device) return false;
      const JobOnDevice& asker = ledger_.job_on(waiter->blocked_job, device);
      const Bytes in_use = std::min(kept_by(waiter->blocked_job, stuck, round), asker.held);
      const Bytes more =
          waiter->for_turn ? turn_queue_.high_mark(*waiter) - asker.held : waiter->bytes;
      return kept + more.beyond(asker.guarantee.beyond(in_use)) <= capacity;
    });
  }));
}

// Those on the fewest devices that wait for no other device.
WaitGraph::Waiters WaitGraph::innermost(Waiters waiters) const {
  std::vector<DeviceSet> reach(ledger_.device_count());
  for (const Waiter* waiter : waiters) reach[number(waiter->device)] = bit(waiter->device);
  for (const Waiter* waiter : waiters) {
    const Stuck stuck = blocked_by({waiter});
    for (const DeviceId device : ledger_.devices()) {
      const auto is_held_up = [&](JobId job) {
        return std::ranges::any_of(ledger_.job(job).clients,
                                   [&](ClientId client) { return is_stuck(client, stuck); });
      };
      DeviceSet& depends = reach[number(device)];
      if (depends != 0 && std::ranges::any_of(ledger_.device(device).holders, is_held_up)) {
        depends |= bit(waiter->device);
      }
    }
  }
  for (const DeviceId via : ledger_.devices()) {
    for (DeviceSet& each : reach) each |= (each & bit(via)) != 0 ? reach[number(via)] : 0;
  }
  DeviceSet knot = ~DeviceSet{};
  for (const DeviceSet each : reach) {
    if (each != 0 && std::popcount(each) < std::popcount(knot)) knot = each;
  }
  std::erase_if(waiters, [&](const Waiter* waiter) { return (knot & bit(waiter->device)) == 0; });
  return waiters;
}

}  // namespace vrampool::policy
