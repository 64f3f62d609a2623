#include "daemon/jobs/tickets.hpp"

namespace vrampool {

Tickets::Tickets(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter)
    : scheduler_(scheduler), arbiter_(arbiter) {
  dispatcher.closed.add([this](const Session& session) {
    for (auto entry = awaited_.begin(); entry != awaited_.end();) {
      const auto& [ticket, awaited] = *entry++;
      if (awaited.reply.is_to(session)) cancel(ticket);
    }
  });
}

void Tickets::await(Ticket ticket, Reply reply, OnAnswer on_answer) {
  last_asked_at_ = scheduler_.now();
  awaited_.emplace(ticket, Awaited{std::move(reply), std::move(on_answer)});
}

bool Tickets::cancel(Ticket ticket) {
  awaited_.erase(ticket);
  return arbiter_.cancel(ticket, scheduler_.now());
}

void Tickets::answer(const Action& action) {
  const auto pass_on = [&](const auto& each) {
    if constexpr (requires { each.ticket; }) {
      if (const auto entry = awaited_.extract(each.ticket)) entry.mapped().on_answer(action);
    }
  };
  std::visit(pass_on, action);
}

}  // namespace vrampool
