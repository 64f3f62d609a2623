#include "daemon/policy/pulses.hpp"

namespace vrampool::policy {
namespace {

// The kernel counts a running thread's time by its ticks, so a shorter span says little.
constexpr Duration least_cpu_span = 20ms;
// Below this share of a core, it is only heartbeats and watchdogs.
constexpr int busy_share = 10;
// Growths with a longer rest between them are not of one step.
constexpr Duration longest_gap = 2s;

}  // namespace

uint64_t Pulses::on_signs(ClientId client, const Signs& signs, TimePoint now) {
  Watched& own = clients_.at(client);
  own.idle = signs.idle;
  own.handover_time = signs.handover_time;
  if (now - longest_gap >= own.worked_at) own.is_growing = false;
  if (std::exchange(own.allocations, signs.allocations) != signs.allocations) {
    own.worked_at = own.allocated_at = now;
  }
  // Only while it maps what it has been granted. To ask is no sign of work.
  if (signs.growing && own.grew_at >= own.allocated_at) own.worked_at = now;
  if (const Duration span = now - own.cpu_read_at; span >= least_cpu_span) {
    if (signs.cpu_time - own.cpu_time >= span / busy_share) own.worked_at = now;
    own.cpu_time = signs.cpu_time;
    own.cpu_read_at = now;
  }

  if (signs.returns.count <= own.returns) return 0;
  const uint64_t returns = signs.returns.count - std::exchange(own.returns, signs.returns.count);
  const uint64_t unmarked = returns - std::min(returns, std::exchange(own.marks_since_return, 0));
  if (unmarked != 0) own.end_steps(unmarked, std::min(signs.returns.latest, now));
  return unmarked;
}

void Pulses::on_step(ClientId client, TimePoint now) {
  Watched& own = clients_.at(client);
  ++own.marks_since_return;
  own.end_steps(1, now);
  own.worked_at = own.allocated_at = now;
}

void Pulses::on_growth(ClientId client, bool waited, TimePoint now) {
  Watched& own = clients_.at(client);
  if (own.has_stepped ? waited : !std::exchange(own.is_growing, true)) own.step_began = now;
  own.grew_at = own.worked_at = own.allocated_at = now;
}

void Pulses::Watched::end_steps(uint64_t count, TimePoint at) {
  has_stepped = true;
  if (at <= step_began) return;
  const auto divisor = static_cast<Duration::rep>(std::min<uint64_t>(count, INT32_MAX));
  step_time = (at - std::exchange(step_began, at)) / divisor;
}

}  // namespace vrampool::policy
