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
  // For a named segment's account: the job that asked for the growth.
  std::optional<JobId> on_behalf_of;
  // The driver had no memory for it. It keeps its place until then, and holds up nobody.
  TimePoint not_before;
};

struct Waiter : Request {
  JobId job{};
  bool for_turn = false;
  // When it began to wait for a turn, or for memory.
  TimePoint since;
  // How far its wait is in the Activity. Unset until a decision has left it waiting.
  std::optional<TimePoint> counted_to;

  // The job that cannot go on until this is answered.
  JobId blocked_job() const { return on_behalf_of.value_or(job); }
};

namespace policy {

class PendingRequests {
 public:
  explicit PendingRequests(Ledger& ledger) : ledger_(ledger), queues_(ledger.device_count()) {}

  const std::vector<Waiter>& on(DeviceId device) const { return queues_[number(device)]; }
  // These two leave out the requests that do not wait.
  bool any_waits(DeviceId device) const;
  bool waits(ClientId client, DeviceId device) const;

  void add(const Request& request, TimePoint since);
  // By priority, and then arrival.
  void sort(DeviceId device);
  // These two take an element of on().
  void set_for_turn(const Waiter& waiter, bool for_turn, TimePoint now);
  Waiter take(const Waiter& waiter, TimePoint now);
  bool cancel(Ticket ticket, TimePoint now);
  void drop(ClientId client);
  template <class Predicate>
  void drop_if(DeviceId device, Predicate predicate) {
    std::erase_if(queues_[number(device)], predicate);
  }
  // Counts the waits that go on, or a long one would show as none, and then as a spike.
  void count_waits(TimePoint now);

 private:
  std::vector<Waiter>::iterator place_of(const Waiter& waiter);
  void count_wait(const Waiter& waiter, TimePoint now);

  Ledger& ledger_;
  std::vector<std::vector<Waiter>> queues_;
};

}  // namespace policy
}  // namespace vrampool
