#include "daemon/policy/courtesy.hpp"

namespace vrampool::policy {
namespace {

// After a longer step or pause, the next may be of any size: think of the cells of a notebook.
constexpr Duration longest_stride = 10s;

}  // namespace

// ---- Who must queue

bool Courtesy::is_called_for(const Waiter& waiter) const {
  if (!ledger_.terms(waiter.job).courtesy || !ledger_.takes_turns(waiter.client)) return false;
  const DeviceAccount& totals = ledger_.device(waiter.device);
  const JobOnDevice& own = ledger_.job_on(waiter.job, waiter.device);
  const Bytes of_others = totals.claimed - own.claimed();
  if (!of_others && requests_.on(waiter.device).size() == 1) return false;
  // Between two turns a device is roomy for a moment, and one that left the queue then would be
  // passed.
  return !own.guarantee_covers(waiter.bytes) &&
         (waiter.for_turn || of_others + high_mark(waiter) > totals.capacity / roomy_share);
}

bool Courtesy::needs_turn(const Waiter& waiter, Round& round) const {
  if (waiter.excused || !is_called_for(waiter)) return false;
  const Turn* turn = turns_.turn_of(waiter.client, waiter.device);
  const Bytes claim = ledger_.job_on(waiter.job, waiter.device).courtesy_claim;
  if (turn != nullptr && turn->overdue) return false;
  // The margin of a claim is a guess. Two that rise into theirs together may both rise beyond.
  if (turn != nullptr && size_after(waiter) <= claim &&
      !(paces_.record(waiter.client)
            .is_broken_by(size_after(waiter) - paces_.credit(waiter.client, waiter.device)) &&
        learners_.ahead_of(waiter, round))) {
    return false;
  }
  return !is_beyond_turns(waiter, round);
}

// Whether the memory would not be there even with the others at their floors.
bool Courtesy::is_beyond_turns(const Waiter& waiter, Round& round) const {
  const Bytes missing = ledger_.shortfall_of_growth(waiter.job, waiter.device, waiter.bytes);
  return missing && missing > turns_.freed_by_yields(waiter.job, round);
}

// Whether it is about to begin a step like its last ones.
bool Courtesy::is_in_stride(const Waiter& waiter) const {
  return paces_.of(waiter.client).steps != 0 &&
         pulses_.of(waiter.client).step_time < longest_stride;
}

Bytes Courtesy::high_mark(const Waiter& waiter) const {
  const auto [client, device] = std::pair{waiter.client, waiter.device};
  if (turns_.turn_of(client, device) != nullptr || !is_in_stride(waiter)) return size_after(waiter);
  return std::max(size_after(waiter),
                  std::min(paces_.high_lately(client, device) + paces_.credit(client, device),
                           paces_.full_claim(client, device)));
}

Bytes Courtesy::full_claim(const Waiter& waiter) const {
  const auto [client, device] = std::pair{waiter.client, waiter.device};
  const bool known = is_in_stride(waiter) || ledger_.allowance(waiter.job, device).peak;
  if (turns_.turn_of(client, device) != nullptr || !known) return size_after(waiter);
  return std::max(size_after(waiter), paces_.full_claim(client, device));
}

bool Courtesy::is_surplus(const Waiter& waiter, Round& round) const {
  if (paces_.of(waiter.client).steps != 0) return false;
  const DeviceId device = round.device;
  const auto fits = [&](Bytes size) {
    return ledger_.shortfall(waiter.job, device, size) <= turns_.freed_by_yields(waiter.job, round);
  };
  const auto is_crowded_out = [&](ClientId client) {
    const Pace& pace = paces_.of(client);
    const Bytes high = paces_.high_lately(client, device);
    return pace.steps != 0 && !fits(high) && !fits(size_after(waiter) + high.beyond(pace.floor)) &&
           !learners_.rests(client, round, /*between_steps=*/true);
  };
  return std::ranges::any_of(ledger_.device(device).holders, [&](JobId job) {
    const JobAccount& other = ledger_.job(job);
    return other.terms.courtesy && other.user == ledger_.job(waiter.job).user &&
           std::ranges::any_of(other.clients, is_crowded_out);
  });
}

// ---- Who has a turn

void Courtesy::follow_work(Round& round) {
  const DeviceId device = round.device;
  for (const ClientId client : std::set{turns_.holders(device)}) {
    const Turn& turn = *turns_.turn_of(client, device);
    if (turn.courtesy && learners_.rests(client, round, round.now < turn.in_stride_until)) {
      turns_.end(client);
    }
  }
  for (const JobId job : ledger_.device(device).holders) {
    if (!ledger_.terms(job).courtesy) continue;
    for (const ClientId client : ledger_.job(job).clients) {
      const Bytes held = ledger_.held(client, device);
      // One whose idle chunks have been taken must queue to get them back.
      const bool is_shrunk = held < paces_.high_lately(client, device) * 3 / 4 &&
                             learners_.is_near_floor(client, device);
      if (!held || !ledger_.takes_turns(client) || turns_.has_turn_anywhere(client) ||
          turns_.has_handed_on(client) || is_shrunk || learners_.rests(client, round)) {
        continue;
      }
      turns_.restore(client, device, 0_B, round.now - turn_length);
      turns_.fit_claim(client, held + paces_.credit(client, device));
    }
  }
  round.sums = {};
  for (const Waiter& waiter : requests_.on(device)) {
    const Turn* turn = turns_.turn_of(waiter.client, device);
    // What is left of its claim is of no use to it.
    if (turn != nullptr && turn->courtesy && waiter.wait && is_beyond_turns(waiter, round)) {
      ledger_.set_claim(waiter.job, device, 0_B);
    }
  }
}

void Courtesy::let_in(const Waiter& waiter, TimePoint now) {
  if (turns_.turn_of(waiter.client, waiter.device) == nullptr) {
    if (!is_in_stride(waiter)) paces_.forget_lately(waiter.client);
    turns_.start(waiter, now);
  }
  turns_.fit_claim(waiter.client, size_after(waiter));
  // Whatever happens to that claim, this request has had its place in the queue.
  requests_.excuse(waiter);
}

void Courtesy::stop_queueing(const Waiter& waiter, TimePoint now) {
  // What it waited for may be a peak that it will not reach again.
  if (waiter.counted_to) paces_.forget_lately(waiter.client);
  let_in(waiter, now);
  turns_.set_overdue(waiter.client);
}

}  // namespace vrampool::policy
