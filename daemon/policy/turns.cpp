// Jobs with a peak grow only during a turn, so that they share the room for one peak.
#include "daemon/policy/arbiter.hpp"

namespace vrampool {

bool Arbiter::needs_turn(const Waiter& waiter) const {
  return terms(waiter.job).turns != Turns::none &&
         clients_.at(waiter.client).turn != waiter.device && !is_guaranteed(waiter);
}

bool Arbiter::learning(ClientId client) const {
  return terms(ledger_.client(client).job).turns == Turns::learned &&
         pace(client).steps < learning_steps;
}

Bytes Arbiter::full_claim(ClientId client, DeviceId device) const {
  const JobId job = ledger_.client(client).job;
  const Bytes most = std::min(ledger_.ceiling(job, device), ledger_.device(device).capacity);
  if (learning(client)) return most;
  return std::min(most, terms(job).turns == Turns::learned ? with_margin(pace(client).high)
                                                           : ledger_.allowance(job, device).peak);
}

// The least room in which the job is expected to get through a step.
Bytes Arbiter::high_mark(const Waiter& waiter) const {
  const DeviceId device = waiter.device;
  const Pace& own = pace(waiter.client);
  Bytes mark = own.steps != 0 ? own.high : max_size;
  if (learning(waiter.client)) {
    mark = own.high;
    for (const JobId resident : ledger_.device(device).holders) {
      if (terms(resident).turns == Turns::none) continue;
      mark = std::max(
          {mark, ledger_.allowance(resident, device).peak, ledger_.job_on(resident, device).held});
      for (const ClientId client : ledger_.job(resident).clients) {
        mark = std::max(mark, pace(client).high);
      }
    }
  }
  return std::max(std::min(mark, full_claim(waiter.client, device)),
                  ledger_.job_on(waiter.job, device).held + waiter.bytes);
}

// A turn that adds to what is there, by a new floor or a second claim, must still fit once the
// expected contexts have come.
Bytes Arbiter::turn_shortfall(const Waiter& waiter, Bytes wanted, bool beside_others) const {
  const DeviceId device = waiter.device;
  if (beside_others || !ledger_.job_on(waiter.job, device).held) {
    wanted += ledger_.device(device).capacity - capacity_after(device);
  }
  return ledger_.shortfall(waiter.job, device, wanted);
}

// The earliest in the queue that would fit with every running job at its floor.
const Waiter* Arbiter::next_for_turn(DeviceId device) {
  const Waiter* next = nullptr;
  for (const Waiter& waiter : waiters(device)) {
    if (!waiter.for_turn || (next != nullptr && next->ticket < waiter.ticket)) continue;
    const Bytes missing = turn_shortfall(waiter, high_mark(waiter), /*beside_others=*/false);
    if (!missing || missing <= slack_beside(waiter.job, device).by_yield) next = &waiter;
  }
  return next;
}

bool Arbiter::serve_turn(const Waiter& waiter) {
  const DeviceId device = waiter.device;
  DeviceState& here = state(device);
  Bytes wanted = high_mark(waiter);
  // Beside other turns, all claims must fit in full. A learner's is of everything, so it never
  // does.
  if (!here.running.empty()) wanted = std::max(wanted, full_claim(waiter.client, device));
  for (const ClientId holder : here.running) {
    if (waits(holder, device)) return false;
    wanted +=
        full_claim(holder, device) - ledger_.job_on(ledger_.client(holder).job, device).charge();
  }

  const Bytes missing = turn_shortfall(waiter, wanted, !here.running.empty());
  if (!missing && !here.round.reclaiming) {
    for (const ClientId holder : here.running) fit_claim(holder);
    start_turn(waiter.client, device);
    return true;
  }
  if (!missing || !waiter.wait) return false;
  if (missing <= reclaimable(waiter.job, device, Donors::other_jobs)) {
    if (!here.round.reclaiming) reclaim(waiter.job, device, Donors::other_jobs, missing);
    here.round.reclaiming = here.round.hopeful = true;
  } else {
    here.round.wants_yield = true;
  }
  return false;
}

void Arbiter::start_turn(ClientId client, DeviceId device) {
  end_turn(client);
  ask_to_yield(client, false);
  restore_turn(client, device, 0_B, now_);
  fit_claim(client);
  ledger_.count(ledger_.client(client).job, device, [](Activity& activity) { ++activity.turns; });
}

// As much of the full claim as is not charged to others.
void Arbiter::fit_claim(ClientId client) {
  const DeviceId device = *clients_.at(client).turn;
  const JobId job = ledger_.client(client).job;
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes room = totals.capacity + ledger_.job_on(job, device).charge() - totals.charged;
  ledger_.set_claim(job, device, std::min(full_claim(client, device), room));
}

void Arbiter::end_turn(ClientId client) {
  const auto device = std::exchange(clients_.at(client).turn, std::nullopt);
  if (!device) return;
  state(*device).running.erase(client);
  ledger_.set_claim(ledger_.client(client).job, *device, 0_B);
  actions_.emplace_back(action::TurnEnded{client});
}

void Arbiter::ask_to_yield(ClientId client, bool wanted) {
  std::optional<TimePoint>& asked_at = clients_.at(client).yield_asked_at;
  if (asked_at.has_value() == wanted) return;
  asked_at = wanted ? std::optional{now_} : std::nullopt;
  actions_.emplace_back(action::Yield{client, wanted});
}

bool Arbiter::waits(ClientId client, DeviceId device) const {
  return std::ranges::any_of(waiters(device), [&](const Waiter& waiter) {
    return waiter.client == client && waiter.wait;
  });
}

// Asks for turns that others are waiting for, and ends those that are not given up. True if it
// ended one.
bool Arbiter::steer_turns(DeviceId device) {
  DeviceState& here = state(device);
  const bool wanted = here.round.wants_yield;
  // A request stands for as long as anyone waits. A job that marks no steps shows its floor only
  // for moments, and would otherwise keep its turn for ever.
  const bool stands = here.yield_asked && contended(device);
  if (!std::exchange(here.yield_asked, wanted || stands) && !wanted) return false;
  for (const ClientId client : here.running) {
    const ClientState& known = clients_.at(client);
    ask_to_yield(client, (stands && known.yield_asked_at) ||
                             (wanted && now_ >= known.turn_began + turn_length));
    if (known.yield_asked_at && !waits(client, device) &&
        now_ >= *known.yield_asked_at + std::max(turn_length, 2 * known.longest_step)) {
      // The request to yield stands, so that it still gives up its idle chunks at a step's end.
      end_turn(client);
      return true;
    }
  }
  return false;
}

}  // namespace vrampool
