#include "daemon/policy/turn_giver.hpp"

namespace vrampool::policy {

// ---- Who is next

bool TurnGiver::needs_turn(const Waiter& waiter) const {
  return ledger_.terms(waiter.job).turns != Turns::none &&
         !takers_.at(waiter.client).has_turn_on(waiter.device) &&
         !ledger_.job_on(waiter.job, waiter.device).guarantee_covers(waiter.bytes);
}

const Waiter* TurnGiver::next_in_line(Round& round) const {
  const Waiter* next = nullptr;
  for (const Waiter& waiter : requests_.on(round.device)) {
    if (!waiter.for_turn || (next != nullptr && next->ticket < waiter.ticket)) continue;
    const Bytes missing = shortfall(waiter, paces_.high_mark(waiter), /*beside_others=*/false);
    if (!missing || missing <= freed_by_yields(waiter.job, round)) next = &waiter;
  }
  return next;
}

bool TurnGiver::serve(const Waiter& waiter, Round& round) {
  const DeviceId device = waiter.device;
  const std::set<ClientId>& running = holders(device);
  Bytes wanted = paces_.high_mark(waiter);
  // Beside other turns, all claims must fit in full. A learner's is of everything, so it never
  // does.
  if (!running.empty()) wanted = std::max(wanted, paces_.full_claim(waiter.client, device));
  for (const ClientId holder : running) {
    if (requests_.waits(holder, device)) return false;
    const Bytes charge = ledger_.job_on(ledger_.job_of(holder), device).charge();
    wanted += paces_.full_claim(holder, device).beyond(charge);
  }

  const Bytes missing = shortfall(waiter, wanted, /*beside_others=*/!running.empty());
  if (!missing && !round.reclaiming) {
    for (const ClientId holder : running) fit_claim(holder);
    start(waiter.client, device, round.now);
    return true;
  }
  if (!missing || !waiter.wait) return false;
  if (missing <= reclaimer_.reclaimable(waiter.job, Donors::other_jobs, round)) {
    reclaimer_.reclaim_in_order(waiter.job, Donors::other_jobs, missing, round);
  } else {
    round.wants_yield = true;
  }
  return false;
}

// A turn that adds to what is there, by a new floor or a second claim, must still fit once the
// expected contexts have come.
Bytes TurnGiver::shortfall(const Waiter& waiter, Bytes wanted, bool beside_others) const {
  const DeviceId device = waiter.device;
  if (beside_others || !ledger_.job_on(waiter.job, device).held) {
    wanted += ledger_.device(device).capacity - berths_.capacity_after(device);
  }
  return ledger_.shortfall(waiter.job, device, wanted);
}

Bytes TurnGiver::floor_of(JobId job, const Round& round) const {
  const JobOnDevice& own = ledger_.job_on(job, round.device);
  Bytes floor = own.held - reclaimer_.idle(job, round);
  for (const ClientId client : ledger_.job(job).clients) {
    if (!takers_.at(client).has_turn_on(round.device)) continue;
    if (const Pace& pace = paces_.of(client); pace.steps != 0) floor = std::min(floor, pace.floor);
  }
  return std::max(floor, own.guarantee);
}

Bytes TurnGiver::freed_by_yields(JobId job, Round& round) const {
  const auto above_floor = [&](JobId holder) {
    return ledger_.job_on(holder, round.device).charge() - floor_of(holder, round);
  };
  std::optional<Bytes>& of_all = round.sums.by_yield;
  if (!of_all) {
    of_all = 0_B;
    for (const JobId holder : ledger_.device(round.device).holders) *of_all += above_floor(holder);
  }
  return *of_all - above_floor(job);
}

// ---- A turn and its claim

void TurnGiver::start(ClientId client, DeviceId device, TimePoint now) {
  end(client);
  let_go_on(client);
  restore(client, device, 0_B, now);
  fit_claim(client);
  ledger_.count(ledger_.job_of(client), device, [](Activity& activity) { ++activity.turns; });
}

void TurnGiver::restore(ClientId client, DeviceId device, Bytes claim, TimePoint now) {
  takers_.at(client).turn = Turn{.device = device, .began = now, .step_began = now};
  devices_[number(device)].holders.insert(client);
  ledger_.set_claim(ledger_.job_of(client), device, claim);
}

// As much of the full claim as is not charged to others.
void TurnGiver::fit_claim(ClientId client) {
  const DeviceId device = takers_.at(client).turn->device;
  const JobId job = ledger_.job_of(client);
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes room = totals.capacity.beyond(totals.charged - ledger_.job_on(job, device).charge());
  ledger_.set_claim(job, device, std::min(paces_.full_claim(client, device), room));
}

// The youngest claim gives way first, so that the oldest may stay whole.
void TurnGiver::on_capacity_fell(DeviceId device) {
  const DeviceAccount& totals = ledger_.device(device);
  for (auto client = holders(device).rbegin(); client != holders(device).rend(); ++client) {
    const JobId job = ledger_.job_of(*client);
    const Bytes excess = totals.charged.beyond(totals.capacity);
    ledger_.set_claim(job, device, ledger_.job_on(job, device).claim.beyond(excess));
  }
}

void TurnGiver::on_terms(JobId job) {
  for (const ClientId client : ledger_.job(job).clients) {
    if (!takers_.at(client).turn) continue;
    if (ledger_.terms(job).turns != Turns::none) {
      fit_claim(client);
    } else {
      let_go_on(client);
      end(client);
    }
  }
}

void TurnGiver::on_step(ClientId client, bool yielded, TimePoint now) {
  Taker& taker = takers_.at(client);
  if (yielded) taker.yield_asked_at.reset();
  if (!taker.turn) return;
  const Duration step = now - std::exchange(taker.turn->step_began, now);
  taker.longest_step = std::max(taker.longest_step, step);
  if (yielded) {
    end(client);
  } else {
    fit_claim(client);
  }
}

// ---- Its end

bool TurnGiver::steer(const Round& round, bool contended) {
  OnDevice& here = devices_[number(round.device)];
  // A request stands for as long as anyone waits. A job that marks no steps shows its floor only
  // for moments, and would otherwise keep its turn for ever.
  const bool stands = here.yield_asked && contended;
  if (!here.yield_asked && !round.wants_yield) return false;
  here.yield_asked = round.wants_yield || stands;
  for (const ClientId client : here.holders) {
    const Taker& taker = takers_.at(client);
    if (round.wants_yield && round.now >= taker.turn->began + turn_length) {
      ask_to_yield(client, round.now);
    } else if (!stands) {
      let_go_on(client);
    }
    if (taker.yield_asked_at && !requests_.waits(client, round.device) &&
        round.now >= *taker.yield_asked_at + std::max(turn_length, 2 * taker.longest_step)) {
      // The request to yield stands, so that it still gives up its idle chunks at a step's end.
      end(client);
      return true;
    }
  }
  return false;
}

void TurnGiver::ask_to_yield(ClientId client, TimePoint now) {
  std::optional<TimePoint>& asked_at = takers_.at(client).yield_asked_at;
  if (asked_at) return;
  asked_at = now;
  actions_.emplace_back(action::Yield{client, true});
}

void TurnGiver::let_go_on(ClientId client) {
  if (!std::exchange(takers_.at(client).yield_asked_at, std::nullopt)) return;
  actions_.emplace_back(action::Yield{client, false});
}

void TurnGiver::end(ClientId client) {
  const std::optional<Turn> turn = std::exchange(takers_.at(client).turn, std::nullopt);
  if (!turn) return;
  devices_[number(turn->device)].holders.erase(client);
  ledger_.set_claim(ledger_.job_of(client), turn->device, 0_B);
  actions_.emplace_back(action::TurnEnded{client});
}

void TurnGiver::remove_client(ClientId client) {
  end(client);
  takers_.erase(client);
}

std::optional<Miscount> TurnGiver::audit() const {
  for (const DeviceId device : ledger_.devices()) {
    const std::set<ClientId>& listed = holders(device);
    size_t turns = 0;
    for (const auto& [client, taker] : takers_) {
      if (!taker.has_turn_on(device)) continue;
      if (!listed.contains(client)) return Miscount{"a turn's holder is not listed", 0, 1};
      ++turns;
    }
    if (turns != listed.size()) return Miscount{"a holder has no turn", listed.size(), turns};
    const auto has_turn = [&](ClientId client) { return listed.contains(client); };
    for (const JobId job : ledger_.device(device).holders) {
      const Bytes claim = ledger_.job_on(job, device).claim;
      if (claim && std::ranges::none_of(ledger_.job(job).clients, has_turn)) {
        return Miscount{"a job has a claim and no turn", claim.count(), 0};
      }
    }
  }
  return std::nullopt;
}

}  // namespace vrampool::policy
