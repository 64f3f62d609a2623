#include "daemon/policy/pending_requests.hpp"

namespace vrampool::policy {

void PendingRequests::add(const Request& request, TimePoint since) {
  Waiter waiter{request};
  waiter.job = ledger_.job_of(request.client);
  waiter.blocked_job = ledger_.job_of(waiter.blocked_client());
  waiter.since = since;
  must_park(waiter) ? parked_.push_back(waiter) : enqueue(waiter);
}

void PendingRequests::enqueue(const Waiter& waiter) {
  queues_[number(waiter.device)].push_back(waiter);
  if (waiter.wait) waiting_[number(waiter.device)].insert(waiter.client);
}

void PendingRequests::park(JobId job, TimePoint now) {
  for (const DeviceId device : ledger_.devices()) {
    drop_if(device, [&](const Waiter& waiter) {
      if (waiter.blocked_job != job || !must_park(waiter)) return false;
      count_wait(waiter, now);
      parked_.push_back(waiter);
      return true;
    });
  }
}

void PendingRequests::unpark(JobId job, TimePoint wanted_since, TimePoint now) {
  std::erase_if(parked_, [&](Waiter waiter) {
    if (waiter.blocked_job != job) return false;
    waiter.withheld_at = now - std::min(now - wanted_since, ledger_.wait_of(waiter.client));
    if (waiter.counted_to) waiter.counted_to = now;
    enqueue(waiter);
    return true;
  });
}

void PendingRequests::note_gone(const Waiter& waiter) {
  std::multiset<ClientId>& waiting = waiting_[number(waiter.device)];
  if (waiter.wait) waiting.erase(waiting.find(waiter.client));
}

void PendingRequests::sort(DeviceId device) {
  std::ranges::sort(queues_[number(device)], {}, [&](const Waiter& waiter) {
    return std::pair{-ledger_.terms(waiter.job).priority, waiter.ticket};
  });
}

// Unless that is a courtesy, a job's `wait` starts when its request leaves the queue for turns.
void PendingRequests::set_for_turn(const Waiter& waiter, bool for_turn, TimePoint now) {
  if (waiter.for_turn == for_turn) return;
  count_wait(waiter, now);
  Waiter& changed = *place_of(waiter);
  changed.for_turn = for_turn;
  if (!ledger_.terms(waiter.job).courtesy) changed.since = now;
  if (changed.counted_to) changed.counted_to = now;
}

Waiter PendingRequests::take(const Waiter& waiter, TimePoint now) {
  const Waiter taken = waiter;
  count_wait(taken, now);
  note_gone(taken);
  queues_[number(taken.device)].erase(place_of(waiter));
  return taken;
}

bool PendingRequests::cancel(Ticket ticket, TimePoint now) {
  for (const std::vector<Waiter>& queue : queues_) {
    const auto waiter = std::ranges::find(queue, ticket, &Waiter::ticket);
    if (waiter == queue.end()) continue;
    take(*waiter, now);
    return true;
  }
  return std::erase_if(parked_, [&](const Waiter& each) { return each.ticket == ticket; }) != 0;
}

void PendingRequests::drop(ClientId client) {
  std::erase_if(parked_, [&](const Waiter& each) { return each.client == client; });
  for (const DeviceId device : ledger_.devices()) {
    drop_if(device, [&](const Waiter& waiter) { return waiter.client == client; });
  }
}

void PendingRequests::count_waits(TimePoint now) {
  for (std::vector<Waiter>& queue : queues_) {
    for (Waiter& waiter : queue) {
      count_wait(waiter, now);
      if (std::exchange(waiter.counted_to, now)) continue;
      ledger_.count(waiter.job, waiter.device, [](Activity& activity) { ++activity.waits; });
    }
  }
}

std::vector<Waiter>::iterator PendingRequests::place_of(const Waiter& waiter) {
  std::vector<Waiter>& queue = queues_[number(waiter.device)];
  return queue.begin() + (&waiter - queue.data());
}

void PendingRequests::count_wait(const Waiter& waiter, TimePoint now) {
  if (!waiter.counted_to || now < *waiter.counted_to) return;
  ledger_.count(waiter.job, waiter.device, [&](Activity& activity) {
    (waiter.for_turn ? activity.queued : activity.waited) += now - *waiter.counted_to;
  });
}

}  // namespace vrampool::policy
