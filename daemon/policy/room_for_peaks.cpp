#include "daemon/policy/room_for_peaks.hpp"

namespace vrampool::policy {

bool RoomForPeaks::would_be_taken(JobId job, const Round& round) const {
  const DeviceId device = round.device;
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes capacity = berths_.capacity_after(device, totals.card.context);
  if (capacity == totals.capacity) return false;
  // Turns that run side by side need their claims at the same time.
  if (turns_.holders(device).size() > 1 && totals.charged > capacity) return true;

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
    if (other == job || ledger_.terms(other).turns == Turns::none) return false;
    const Bytes peak = expected_peak(client, device, is_new(client, new_for));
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
