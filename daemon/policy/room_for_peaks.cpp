#include "daemon/policy/room_for_peaks.hpp"

namespace vrampool::policy {

bool RoomForPeaks::would_be_taken(JobId job, const Round& round) const {
  const DeviceId device = round.device;
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes capacity = berths_.capacity_after(device, totals.card.context);
  if (capacity == totals.capacity) return false;
  // Turns that run side by side need their claims at the same time.
  const Bytes claimed = ledger_.terms(job).takes_turns() ? totals.claimed : totals.charged;
  if (claimed - ledger_.cached(device) > capacity && run_side_by_side(job, round)) return true;

  // Its own peak must not depend on the end of jobs that may be queued behind it.
  const Bytes own_peak = std::min(ledger_.allowance(job, device).peak, totals.capacity);
  if (own_peak > capacity && would_queue(job, device)) return true;

  Bytes floors;
  for (const JobId holder : totals.holders) floors += turns_.floor_of(holder, round);
  // A job that has just come will show its peak with its first step. Another that takes turns loses
  // little by waiting for that, since it could only queue.
  const std::map<ClientId, TimePoint>& arrivals = berths_.on(device).arrivals;
  const auto is_new = [&](ClientId client, Duration time) {
    const auto arrival = arrivals.find(client);
    return ledger_.terms(job).turns != Turns::none && arrival != arrivals.end() &&
           round.now < arrival->second + time;
  };
  const auto loses_room = [&](ClientId client, Duration new_for) {
    const JobId other = ledger_.job_of(client);
    const Terms& theirs = ledger_.terms(other);
    if (other == job || !ledger_.takes_turns(client)) return false;
    if (theirs.courtesy && !ledger_.terms(job).takes_turns()) return false;
    const Bytes peak = theirs.courtesy ? peak_out_of_courtesy(client, round)
                                       : expected_peak(client, device, is_new(client, new_for));
    if (theirs.courtesy && !peak) return false;
    // One that holds nothing can wait for the others to end.
    const bool resident = !!ledger_.job_on(other, device).held;
    return peak + (resident ? floors - turns_.floor_of(other, round) : 0_B) > capacity;
  };
  const auto is_at_work_and_loses = [&](ClientId client) {
    return loses_room(client, start_patience);
  };
  const auto holds_and_loses = [&](JobId holder) {
    return std::ranges::any_of(ledger_.job(holder).clients, is_at_work_and_loses);
  };
  return std::ranges::any_of(totals.holders, holds_and_loses) ||
         std::ranges::any_of(requests_.on(device), is_at_work_and_loses, &Waiter::client) ||
         std::ranges::any_of(
             arrivals, [&](const auto& each) { return loses_room(each.first, 2 * turn_length); });
}

Bytes RoomForPeaks::expected_peak(ClientId client, DeviceId device, bool is_new) const {
  const Pace& pace = paces_.of(client);
  if (pace.steps == 0) {
    const bool declared = ledger_.terms(ledger_.job_of(client)).turns == Turns::declared;
    return declared || is_new ? paces_.full_claim(client, device) : 0_B;
  }
  if (!is_new || !paces_.learning(client)) return pace.high;
  // An optimizer's state comes at the end of the first step, and so adds to the second.
  return std::min(with_margin(pace.high), paces_.full_claim(client, device));
}

Bytes RoomForPeaks::peak_out_of_courtesy(ClientId client, const Round& round) const {
  const DeviceId device = round.device;
  const ClientAccount& account = ledger_.client(client);
  const bool holds = !!ledger_.held(client, device);
  const bool is_about_to = berths_.on(device).arrivals.contains(client) &&
                           paces_.of(client).steps == 0 && !paces_.record(client).held &&
                           !std::ranges::max(account.held);
  if (!holds && !is_about_to) return 0_B;
  // Between loading its weights and its first batch, a job looks like one that has done its work.
  const bool is_starting = is_crowded(device) && learners_.is_warming_up(client, round);
  if (!is_starting && learners_.rests(client, round, /*between_steps=*/true)) return 0_B;
  if (is_crowded(device) && (!holds || learners_.explores(client, round))) {
    return std::min(ledger_.ceiling(account.job, device), ledger_.device(device).capacity);
  }
  const Bytes high = paces_.of(client).steps != 0 ? paces_.high_lately(client, device) : 0_B;
  // The newcomer's peak may be the larger, and a context that has been made cannot be taken back.
  return is_crowded(device) ? with_margin(high) : high;
}

// Whether contexts are so much of the card that it is worth waiting to see a peak.
bool RoomForPeaks::is_crowded(DeviceId device) const {
  const Card& card = ledger_.device(device).card;
  const Bytes contexts = card.outside + berths_.kept(device) + card.context;
  return contexts > (card.left + card.outside) / roomy_share;
}

bool RoomForPeaks::run_side_by_side(JobId job, const Round& round) const {
  const auto counts = [&](ClientId holder) {
    return !turns_.turn_of(holder, round.device)->courtesy ||
           (ledger_.terms(job).takes_turns() &&
            !learners_.rests(holder, round, /*between_steps=*/true));
  };
  return std::ranges::count_if(turns_.holders(round.device), counts) > 1;
}

// A job that takes turns is sure to need a GPU, and queues for as long as others may yet end. But
// not one with a charge, which those others could be waiting for.
bool RoomForPeaks::would_queue(JobId job, DeviceId device) const {
  const auto is_charged = [](const JobOnDevice& own) { return !!own.charge(); };
  if (ledger_.terms(job).turns == Turns::none ||
      std::ranges::any_of(ledger_.job(job).on_devices, is_charged)) {
    return false;
  }
  const Berths::OnDevice& here = berths_.on(device);
  const auto is_other = [&](JobId other) { return other != job && !ledger_.terms(other).named; };
  return std::ranges::any_of(ledger_.device(device).holders, is_other) ||
         std::ranges::any_of(requests_.on(device), is_other, &Waiter::job) ||
         std::ranges::any_of(here.berths, is_other,
                             [&](const Berth& each) { return ledger_.job_of(each.client); }) ||
         std::ranges::any_of(here.arrivals, is_other,
                             [&](const auto& each) { return ledger_.job_of(each.first); });
}

}  // namespace vrampool::policy
