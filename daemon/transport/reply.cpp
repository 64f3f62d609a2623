#include "daemon/transport/reply.hpp"

namespace vrampool {
namespace {

// The library of every release gives up after a minute of silence.
constexpr Duration longest_reminder_period = 20s;

}  // namespace

Reply::Reply(Session& session, RequestId request)
    : state_(std::make_shared<State>(State{session.shared_from_this(), request})) {
  ++session.unanswered;
}

bool Reply::is_to(const Session& session, std::optional<RequestId> request) const {
  return state_->session.get() == &session && (!request || *request == state_->request);
}

void Reply::send(Message answer) const {
  --session().unanswered;
  answer.request = request();
  session().send(std::move(answer));
}

void Reply::remind(TimePoint now, std::string reason, bool for_turn) const {
  set_reminder(now + state_->reminder_period);
  state_->reminder_period = std::min(2 * state_->reminder_period, longest_reminder_period);
  Message queued{wire::QueuedT{.reason = std::move(reason), .for_turn = for_turn}};
  queued.request = request();
  session().send_if_possible(std::move(queued));
}

Error cancellation() { return {Status::interrupted, "The request was cancelled."}; }

}  // namespace vrampool
