#include "daemon/policy/turn_giver.hpp"

namespace vrampool::policy {
namespace {

// The steps of a notebook are as long as its user's pauses.
constexpr Duration longest_courtesy_step = 10s;
// A turn is this many times as long as its handover, if those who wait can bear that.
constexpr int length_per_cost = 150;
// A turn that is up goes on to the end of a step.
constexpr Duration last_step = 1s;

}  // namespace

const Turn* TurnGiver::turn_of(ClientId client, DeviceId device) const {
  const std::optional<Turn>& turn = takers_.at(client).turn;
  return turn && turn->device == device ? &*turn : nullptr;
}

Bytes TurnGiver::floor_of(JobId job, const Round& round) const {
  const JobOnDevice& own = ledger_.job_on(job, round.device);
  Bytes floor = own.held - reclaimer_.idle(job, round);
  for (const ClientId client : ledger_.job(job).clients) {
    if (turn_of(client, round.device) == nullptr) continue;
    const Pace& pace = paces_.of(client);
    if (pace.steps != 0) floor = std::min(floor, pace.floor + own.credit);
  }
  return std::max(floor, own.guarantee);
}

Bytes TurnGiver::freed_by_yields(JobId job, Round& round) const {
  return freed_by_yields(round) - above_floor(job, round);
}

Bytes TurnGiver::freed_by_yields(Round& round) const {
  std::optional<Bytes>& sum = round.sums.by_yield;
  if (!sum) {
    sum = 0_B;
    for (const JobId job : ledger_.device(round.device).holders) *sum += above_floor(job, round);
  }
  return *sum;
}

// ---- A turn and its claim

void TurnGiver::start(const Waiter& waiter, TimePoint now) {
  const auto [client, device] = std::pair{waiter.client, waiter.device};
  let_go_on(client);
  restore(client, device, 0_B, now);
  takers_.at(client).turn->in_stride_until = now + turn_length + last_step;
  fit_claim(client);
  // A courtesy that nobody has waited for is no news.
  if (takers_.at(client).turn->courtesy && !waiter.counted_to) return;
  ledger_.count(waiter.job, device, [](Activity& activity) { ++activity.turns; });
}

void TurnGiver::restore(ClientId client, DeviceId device, Bytes claim, TimePoint began) {
  end(client);
  const JobId job = ledger_.job_of(client);
  Taker& taker = takers_.at(client);
  taker.turn = Turn{device, began, began, ledger_.terms(job).courtesy};
  taker.handed_on = false;
  devices_[number(device)].holders.insert(client);
  ledger_.set_claim(job, device, claim);
}

void TurnGiver::fit_claim(ClientId client, Bytes least) {
  const Turn& turn = *takers_.at(client).turn;
  const JobId job = ledger_.job_of(client);
  const DeviceAccount& totals = ledger_.device(turn.device);
  const JobOnDevice& own = ledger_.job_on(job, turn.device);
  const Bytes of_others =
      turn.courtesy ? totals.claimed - own.claimed() : totals.charged - own.charge();
  const Bytes fits =
      std::min(paces_.full_claim(client, turn.device), totals.capacity.beyond(of_others));
  ledger_.set_claim(job, turn.device, std::max(fits, least));
}

// The youngest claim gives way first, so that the oldest may stay whole.
void TurnGiver::on_capacity_fell(DeviceId device) {
  const DeviceAccount& totals = ledger_.device(device);
  for (auto client = holders(device).rbegin(); client != holders(device).rend(); ++client) {
    if (turn_of(*client, device)->courtesy) continue;
    const JobId job = ledger_.job_of(*client);
    const Bytes excess = totals.charged.beyond(totals.capacity);
    ledger_.set_claim(job, device, ledger_.job_on(job, device).claim.beyond(excess));
  }
}

void TurnGiver::cut_courtesy_claims(DeviceId device) {
  const DeviceAccount& totals = ledger_.device(device);
  for (auto client = holders(device).rbegin(); client != holders(device).rend(); ++client) {
    const Bytes excess = totals.claimed.beyond(std::max(totals.capacity, totals.charged));
    if (!excess) return;
    const JobId job = ledger_.job_of(*client);
    const JobOnDevice& own = ledger_.job_on(job, device);
    if (own.courtesy_claim <= own.charge()) continue;
    ledger_.set_claim(job, device, std::max(own.charge(), own.courtesy_claim.beyond(excess)));
  }
}

void TurnGiver::on_terms(JobId job) {
  const Terms& terms = ledger_.terms(job);
  for (const ClientId client : ledger_.job(job).clients) {
    const std::optional<Turn>& turn = takers_.at(client).turn;
    if (turn && terms.takes_turns() && turn->courtesy == terms.courtesy) {
      fit_claim(client);
    } else if (turn || !terms.takes_turns()) {
      let_go_on(client);
      end(client);
    }
  }
}

void TurnGiver::on_step(ClientId client, bool yielded, TimePoint now) {
  Taker& taker = takers_.at(client);
  if (yielded) taker.yield_asked_at.reset();
  if (taker.turn) {
    const Duration step = now - std::exchange(taker.turn->step_began, now);
    taker.longest_step = std::max(taker.longest_step, step);
  }
  if (yielded) {
    hand_on(client);
  } else if (taker.turn) {
    fit_claim(client);
  }
}

// ---- Its end

bool TurnGiver::steer(const Round& round, bool contended) {
  OnDevice& here = devices_[number(round.device)];
  // A request stands for as long as anyone waits. A job that marks no steps shows its floor only
  // for moments, and would otherwise keep its turn for ever.
  const bool stands = here.yield_asked && contended;
  if (!here.yield_asked && !round.wanted_by_yield) return false;
  here.yield_asked = round.wanted_by_yield || stands;
  const std::set<ClientId> wanted = wanted_turns(round);
  for (const ClientId client : here.holders) {
    Turn& turn = *takers_.at(client).turn;
    const TimePoint up_at = turn.began + length_of(client, round);
    if (turn.in_stride_until && round.now < up_at) turn.in_stride_until = up_at + last_step;
    const bool is_up = round.now >= up_at || (round.hurry && turn.courtesy);
    if (is_up && wanted.contains(client)) {
      ask_to_yield(client, round);
    } else if (!stands) {
      let_go_on(client);
    }
    if (has_overstayed(client, round) && take_back(client, round)) return true;
  }
  return false;
}

// It goes by the costliest handover of the round, so that all get the same share of the GPU.
Duration TurnGiver::length_of(ClientId holder, const Round& round) const {
  Duration cost = pulses_.of(holder).handover_time - takers_.at(holder).handover_time;
  for (const Waiter& waiter : requests_.on(round.device)) {
    if (waiter.for_turn) cost = std::max(cost, takers_.at(waiter.client).handover_cost);
  }
  const Duration affordable = std::clamp<Duration>(cost, 0s, round.longest_turn / length_per_cost);
  return std::max(turn_length, affordable * length_per_cost);
}

// A claim has a margin for as long as its job's peak is in doubt.
Spare TurnGiver::spare(const Round& round) const {
  Bytes floors;
  std::set<ClientId> takers;
  for (const JobId job : ledger_.device(round.device).holders) {
    floors += ledger_.terms(job).takes_turns() ? floor_of(job, round)
                                               : ledger_.job_on(job, round.device).charge();
    for (const ClientId client : ledger_.job(job).clients) {
      if (ledger_.takes_turns(client) && ledger_.held(client, round.device)) takers.insert(client);
    }
  }
  for (const Waiter& waiter : requests_.on(round.device)) {
    if (waiter.for_turn) takers.insert(waiter.client);
  }
  Bytes highest_rise;
  for (const ClientId client : takers) {
    const Bytes floor = floor_of(ledger_.job_of(client), round);
    highest_rise = std::max(highest_rise, paces_.full_claim(client, round.device).beyond(floor));
  }
  return {ledger_.device(round.device).capacity.beyond(floors + highest_rise),
          static_cast<uint32_t>(takers.size())};
}

// Of those that are a courtesy, the oldest, and none that makes no difference.
std::set<ClientId> TurnGiver::wanted_turns(const Round& round) const {
  if (!round.wanted_by_yield) return {};
  std::set<ClientId> wanted;
  std::vector<std::tuple<TimePoint, ClientId, Bytes>> courtesies;
  Bytes freed;
  for (const ClientId client : holders(round.device)) {
    const Turn& turn = *takers_.at(client).turn;
    const JobId job = ledger_.job_of(client);
    const Bytes gain = ledger_.job_on(job, round.device).claimed() - floor_of(job, round);
    if (turn.courtesy && (!gain || requests_.waits(client, round.device))) continue;
    if (turn.courtesy) courtesies.emplace_back(turn.began, client, gain);
    wanted.insert(client);
    freed += gain;
  }
  std::ranges::sort(courtesies, std::greater{});
  for (const auto& [began, client, gain] : courtesies) {
    if (freed - gain < round.wanted_by_yield) continue;
    freed -= gain;
    wanted.erase(client);
  }
  return wanted;
}

bool TurnGiver::has_overstayed(ClientId client, const Round& round) const {
  const Taker& taker = takers_.at(client);
  if (!taker.yield_asked_at || requests_.waits(client, round.device)) return false;
  Duration step = taker.longest_step;
  if (taker.turn->courtesy) {
    if (learners_.explores(client, round)) return false;
    step = std::min(pulses_.of(client).step_time, longest_courtesy_step);
  }
  return round.now >= *taker.yield_asked_at + std::max(turn_length, 2 * step);
}

// True if that has changed anything.
bool TurnGiver::take_back(ClientId client, const Round& round) {
  if (takers_.at(client).turn->courtesy || !learners_.is_warming_up(client, round)) {
    // The request to yield stands, so that it still gives up its idle chunks at a step's end.
    hand_on(client);
    return true;
  }
  // A second turn might leave neither a way to its end. Jobs that take none cannot wait so long.
  const JobId job = ledger_.job_of(client);
  const JobOnDevice& own = ledger_.job_on(job, round.device);
  if (own.claim <= own.held || (!round.blocked_at && requests_.any_waits(round.device)))
    return false;
  ledger_.set_claim(job, round.device, own.held);
  return true;
}

void TurnGiver::ask_to_yield(ClientId client, const Round& round) {
  Taker& taker = takers_.at(client);
  if (taker.yield_asked_at) return;
  taker.yield_asked_at = round.now;
  const Duration spent = pulses_.of(client).handover_time;
  taker.handover_cost = spent - std::exchange(taker.handover_time, spent);
  actions_.emplace_back(action::Yield{client, true, spare(round)});
}

void TurnGiver::let_go_on(ClientId client) {
  if (!std::exchange(takers_.at(client).yield_asked_at, std::nullopt)) return;
  actions_.emplace_back(action::Yield{client, false});
}

void TurnGiver::hand_on(ClientId client) {
  end(client);
  takers_.at(client).handed_on = true;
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
      if (!taker.turn || taker.turn->device != device) continue;
      if (!listed.contains(client)) return Miscount{"a turn's holder is not listed", 0, 1};
      ++turns;
    }
    if (turns != listed.size()) return Miscount{"a holder has no turn", listed.size(), turns};
    const auto has_turn = [&](ClientId client) { return listed.contains(client); };
    for (const JobId job : ledger_.device(device).holders) {
      const JobOnDevice& own = ledger_.job_on(job, device);
      const Bytes claim = own.claim + own.courtesy_claim;
      if (claim && std::ranges::none_of(ledger_.job(job).clients, has_turn)) {
        return Miscount{"a job has a claim and no turn", claim.count(), 0};
      }
    }
  }
  return std::nullopt;
}

}  // namespace vrampool::policy
