// The questions that the arbiter has yet to answer, and who waits for each answer.
#pragma once

#include "daemon/policy/arbiter.hpp"
#include "daemon/transport/dispatcher.hpp"

namespace vrampool {

class Tickets {
 public:
  using OnAnswer = std::function<void(const Action&)>;

  // A session's tickets are cancelled when it closes.
  Tickets(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter);

  Ticket next() { return Ticket{++last_}; }
  // The caller asks the arbiter. `reply` is that of the request which waits meanwhile.
  void await(Ticket ticket, Reply reply, OnAnswer on_answer);
  // Its answer will go to nobody. False if the decision that is being carried out has one.
  bool cancel(Ticket ticket);
  // For an action that has a ticket.
  void answer(const Action& action);

  bool empty() const { return awaited_.empty(); }
  TimePoint last_asked_at() const { return last_asked_at_; }
  const Reply& reply(Ticket ticket) const { return awaited_.at(ticket).reply; }

 private:
  struct Awaited {
    Reply reply;
    OnAnswer on_answer;
  };

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  uint64_t last_ = 0;
  TimePoint last_asked_at_;
  std::map<Ticket, Awaited> awaited_;
};

}  // namespace vrampool
