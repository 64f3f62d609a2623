#pragma once

#include "daemon/transport/session.hpp"

namespace vrampool {

// The one answer that a request is owed. Its copies are the same reply.
class Reply {
 public:
  Reply(Session& session, RequestId request);

  Session& session() const { return *state_->session; }
  RequestId request() const { return state_->request; }
  // With no `request`, to any of the session's.
  bool is_to(const Session& session, std::optional<RequestId> request = {}) const;

  void send(Message answer) const;

  // A client that hears nothing takes the daemon for dead, so it is told why it waits, ever less
  // often.
  TimePoint reminder_due() const { return state_->reminder_due; }
  void remind(TimePoint now, std::string reason, bool for_turn = false) const;
  void set_reminder(TimePoint until) const { state_->reminder_due = until; }

 private:
  struct State {
    std::shared_ptr<Session> session;
    RequestId request{};
    TimePoint reminder_due = TimePoint::min();
    Duration reminder_period = 1s;
  };

  std::shared_ptr<State> state_;
};

// The answer to a request that its client has withdrawn.
Error cancellation();

}  // namespace vrampool
