// The requests for memory that have no answer yet, and the time that they spend so.
#pragma once

#include "daemon/policy/action.hpp"
#include "daemon/policy/ledger.hpp"

namespace vrampool {

struct Request {
  Ticket ticket{};
  ClientId client{};
  DeviceId device{};
  Bytes bytes;
  // Whether to reclaim and queue for it. If not, the next decide() answers it.
  bool wait = false;
  // For a named segment's account: the client that asked for the growth.
  std::optional<ClientId> on_behalf_of;
  // The driver had no memory for it. It keeps its place until then, and holds up nobody.
  TimePoint not_before;
  // For a chunk that a pause has given back. It needs no turn, and is under no cap.
  bool regains = false;
};

struct Waiter : Request {
  JobId job{};
  // That of blocked_client().
  JobId blocked_job{};
  bool for_turn = false;
  // It goes ahead of the turns that are a courtesy.
  bool excused = false;
  // A job that was in its way has been refused, and may be about to end.
  bool reprieved = false;
  // When it began to wait for a turn, or for memory.
  TimePoint since;
  // When the memory was last there, and was kept from it. Its job's `wait` counts from then.
  TimePoint withheld_at;
  // How far its wait is in the Activity. Unset until a decision has left it waiting.
  std::optional<TimePoint> counted_to;

  // The process that cannot go on until this is answered.
  ClientId blocked_client() const { return on_behalf_of.value_or(client); }
};

namespace policy {

class PendingRequests {
 public:
  explicit PendingRequests(Ledger& ledger)
      : ledger_(ledger), queues_(ledger.device_count()), waiting_(ledger.device_count()) {}

  const std::vector<Waiter>& on(DeviceId device) const { return queues_[number(device)]; }
  // These two leave out the requests that do not wait.
  bool any_waits(DeviceId device) const { return !waiting_[number(device)].empty(); }
  bool waits(ClientId client, DeviceId device) const {
    return waiting_[number(device)].contains(client);
  }

  // Those of paused jobs, which no decision sees. They would take the room that the pause has
  // made, or that is promised to the job's chunks.
  const std::vector<Waiter>& parked() const { return parked_; }
  // Its job is paused. It is parked if it waits, and otherwise told that the pool is full.
  bool is_barred(const Waiter& waiter) const {
    return ledger_.job(waiter.blocked_job).paused && !waiter.regains;
  }

  void add(const Request& request, TimePoint since);
  void park(JobId job, TimePoint now);
  // Their `wait` counts from `wanted_since`, and leaves each of them one try.
  void unpark(JobId job, TimePoint wanted_since, TimePoint now);
  // By priority, and then arrival.
  void sort(DeviceId device);
  // These five take an element of on().
  void set_for_turn(const Waiter& waiter, bool for_turn, TimePoint now);
  void excuse(const Waiter& waiter) { place_of(waiter)->excused = true; }
  void reprieve(const Waiter& waiter) { place_of(waiter)->reprieved = true; }
  void note_withheld(const Waiter& waiter, TimePoint now) { place_of(waiter)->withheld_at = now; }
  Waiter take(const Waiter& waiter, TimePoint now);
  bool cancel(Ticket ticket, TimePoint now);
  void drop(ClientId client);
  template <class Predicate>
  void drop_if(DeviceId device, Predicate predicate) {
    std::erase_if(queues_[number(device)], [&](const Waiter& waiter) {
      if (!predicate(waiter)) return false;
      note_gone(waiter);
      return true;
    });
  }
  // Counts the waits that go on, or a long one would show as none, and then as a spike.
  void count_waits(TimePoint now);

 private:
  std::vector<Waiter>::iterator place_of(const Waiter& waiter);
  bool must_park(const Waiter& waiter) const { return waiter.wait && is_barred(waiter); }
  void enqueue(const Waiter& waiter);
  void note_gone(const Waiter& waiter);
  void count_wait(const Waiter& waiter, TimePoint now);

  Ledger& ledger_;
  std::vector<std::vector<Waiter>> queues_;
  // For each device, the client of each request that waits.
  std::vector<std::multiset<ClientId>> waiting_;
  std::vector<Waiter> parked_;
};

}  // namespace policy
}  // namespace vrampool
