#include "daemon/jobs/steps.hpp"

namespace vrampool {

Steps::Steps(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
             const Leases& leases)
    : scheduler_(scheduler), arbiter_(arbiter), roster_(roster), leases_(leases) {
  dispatcher.add(this, &Steps::on_step);
}

void Steps::on_step(Session& session, const wire::StepT& step) {
  const auto found = roster_.client_of(session);
  if (!found) return;
  const Client& client = **found;
  const TimePoint now = scheduler_.now();
  Job& job = roster_.job(client.job);
  job.active_at = now;
  const Bytes busy = std::min(Bytes{step.busy_bytes}, max_size);
  const Bytes peak_busy = std::min(Bytes{step.peak_busy_bytes}, max_size);
  if (step.unmarked) return arbiter_.on_yield(client.id, busy, peak_busy, now);
  job.tally.on_step(client.id);
  const Pace before = arbiter_.pace(client.id);
  arbiter_.on_step(client.id, busy, peak_busy, step.yielded, now);
  if (job.options.takes_turns() &&
      (before.marked < learning_steps || before.high != arbiter_.pace(client.id).high)) {
    (void)leases_.write(client);
  }
}

void Steps::carry_out(const action::Yield& yield) {
  roster_.send(yield.client, wire::YieldT{.wanted = yield.wanted,
                                          .spare_bytes = yield.spare.bytes.count(),
                                          .jobs = yield.spare.jobs});
}

void Steps::carry_out(const action::TurnEnded& ended) {
  turns_shown_.erase(ended.client);
  if (roster_.clients().contains(ended.client)) (void)leases_.write(roster_.client(ended.client));
}

void Steps::show_turns() {
  for (const DeviceId device : roster_.devices().ids()) {
    for (const ClientId holder : arbiter_.turn_holders(device)) {
      turns_shown_.try_emplace(holder, "turn");
    }
  }
}

}  // namespace vrampool
