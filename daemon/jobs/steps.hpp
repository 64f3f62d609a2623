// Clients' training steps, and the turns that end with one. The policy decides whose turn it is.
#pragma once

#include "base/timeline.hpp"
#include "daemon/jobs/leases.hpp"

namespace vrampool {

class Steps {
 public:
  Steps(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
        const Leases& leases);

  void carry_out(const action::Yield& yield);
  void carry_out(const action::TurnEnded& ended);
  // Puts the turns that have begun on a profiler's timeline.
  void show_turns();

 private:
  void on_step(Session& session, const wire::StepT& step);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  Roster& roster_;
  const Leases& leases_;
  std::map<ClientId, TimelineRange> turns_shown_;
};

}  // namespace vrampool
