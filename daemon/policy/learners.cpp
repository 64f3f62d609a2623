#include "daemon/policy/learners.hpp"

namespace vrampool::policy {
namespace {

// How long a client may go without allocating, and still be at work.
struct Patience {
  Duration asleep;
  // It may be compiling, or waiting for its kernels.
  Duration computing;

  bool is_over(const Pulses::Pulse& pulse, TimePoint now) const {
    return now - asleep >= pulse.worked_at || now - computing >= pulse.allocated_at;
  }
};

constexpr Patience in_a_step{1s, 60s};
constexpr Patience at_the_floor{100ms, turn_length};
// A scheduler can keep a process from its core for this long.
constexpr Duration shortest_pause = 20ms;
// Those who asked for turns can be made to wait for longer.
constexpr Patience in_a_first_step{60s, 10min};
// Unless it holds less than this share of the pool: any job is that large while it does nothing.
constexpr uint64_t harmless_share = 8;

}  // namespace

bool Learners::is_near_floor(ClientId client, DeviceId device) const {
  const Bytes held = ledger_.held(client, device);
  const Bytes idle = pulses_.of(client).idle;
  const Pace& pace = paces_.of(client);
  if (pace.steps == 0) return idle > held / 8;
  return held.beyond(idle) <=
         pace.floor + paces_.high_lately(client, device).beyond(pace.floor) / 4;
}

bool Learners::rests(ClientId client, const Round& round, bool between_steps) const {
  if (requests_.waits(client, round.device)) return false;
  const Pulses::Pulse& pulse = pulses_.of(client);
  if (!is_near_floor(client, round.device)) {
    return in_a_step.is_over(pulse, round.now) && !is_warming_up(client, round);
  }
  const bool in_stride = between_steps && paces_.of(client).steps != 0;
  Duration pause = std::clamp(2 * pulse.step_time, shortest_pause,
                              in_stride ? in_a_step.asleep : at_the_floor.asleep);
  // One that has had to grow is in no rhythm, and may have wanted a single block.
  if (const std::optional<Duration> growing = pulse.growth_time(); growing && !in_stride) {
    pause = std::min<Duration>(2 * std::chrono::floor<std::chrono::milliseconds>(*growing),
                               at_the_floor.asleep);
  }
  return Patience{pause, at_the_floor.computing}.is_over(pulse, round.now);
}

bool Learners::explores(ClientId client, const Round& round, Bytes more) const {
  const Bytes size = ledger_.held(client, round.device) + more;
  if (size <= ledger_.allowance(ledger_.job_of(client), round.device).peak) return false;
  const Paces::Record& record = paces_.record(client);
  if ((more && record.is_broken_by(size)) || is_warming_up(client, round)) return true;
  // An optimizer's state comes at the end of the first step, and so adds to the second.
  const Duration limit = record.steps_since == 0 ? in_a_step.computing : 2 * turn_length;
  return record.steps_since < 2 && round.now < record.set_at + limit;
}

Bytes Learners::progress(ClientId client, DeviceId device) const {
  return ledger_.held(client, device).beyond(paces_.of(client).floor);
}

bool Learners::guards_first_step(ClientId client, const Round& round) const {
  const DeviceId device = round.device;
  if (!paces_.learning(client) || !paces_.is_in_first_step(client)) return false;
  if (requests_.waits(client, device)) return true;
  Patience patience = in_a_first_step;
  if (is_near_floor(client, device) ||
      ledger_.held(client, device) <= ledger_.device(device).capacity / harmless_share) {
    patience.asleep = in_a_step.asleep;
  }
  return round.now < paces_.record(client).set_at + patience.computing &&
         !patience.is_over(pulses_.of(client), round.now);
}

// One that allocates and has long stopped growing is in steps that nothing shows.
bool Learners::is_warming_up(ClientId client, const Round& round) const {
  const Pulses::Pulse& pulse = pulses_.of(client);
  return paces_.is_in_first_step(client) &&
         pulse.allocated_at < paces_.record(client).set_at + 2 * turn_length &&
         !Patience{in_a_step.asleep, in_a_first_step.computing}.is_over(pulse, round.now);
}

bool Learners::lacks_memory(ClientId client, DeviceId device) const {
  return requests_.waits(client, device) &&
         std::ranges::any_of(requests_.on(device), [&](const Waiter& waiter) {
           return waiter.client == client && !waiter.for_turn && !waiter.excused &&
                  ledger_.shortfall_of_growth(waiter.job, device, waiter.bytes);
         });
}

bool Learners::is_rival(ClientId client, const Waiter& waiter, const Round& round) const {
  const Terms& terms = ledger_.terms(ledger_.job_of(client));
  // One that waits for memory may be waiting for the waiter's.
  if (progress(waiter.client, round.device) && lacks_memory(client, round.device)) return false;
  if (!terms.courtesy && !ledger_.terms(waiter.job).courtesy)
    return guards_first_step(client, round);
  return (terms.courtesy || paces_.learning(client)) && explores(client, round) &&
         !rests(client, round);
}

// The one that has come furthest goes on.
std::optional<ClientId> Learners::ahead_of(const Waiter& waiter, const Round& round) const {
  const DeviceId device = round.device;
  const bool courtesy = ledger_.terms(waiter.job).courtesy;
  if (courtesy ? !explores(waiter.client, round, waiter.bytes)
               : !paces_.learning(waiter.client) || paces_.of(waiter.client).marked != 0) {
    return std::nullopt;
  }
  std::pair leader{progress(waiter.client, device), waiter.client};
  Bytes of_learners = ledger_.held(waiter.client, device) + waiter.bytes;
  Bytes of_others;
  for (const JobId job : ledger_.device(device).holders) {
    if (job == waiter.job) continue;
    const JobOnDevice& theirs = ledger_.job_on(job, device);
    Bytes rest = theirs.claimed();
    for (const ClientId client : ledger_.job(job).clients) {
      if (!ledger_.takes_turns(client) || !ledger_.held(client, device)) continue;
      rest = std::max(theirs.courtesy_claim, theirs.charge().beyond(pulses_.of(client).idle));
      if (!is_rival(client, waiter, round)) continue;
      of_learners += theirs.held;
      rest = 0_B;
      if (progress(client, device) > leader.first) leader = {progress(client, device), client};
    }
    of_others += rest;
  }
  // These have been let in, and their bytes are on the way.
  for (const Waiter& other : requests_.on(device)) {
    if (!other.excused || other.client == waiter.client ||
        !explores(other.client, round, other.bytes)) {
      continue;
    }
    of_learners += other.bytes;
    const Bytes ahead = progress(other.client, device) + other.bytes;
    if (ahead > leader.first) leader = {ahead, other.client};
  }
  const Bytes room = ledger_.device(device).capacity.beyond(of_others);
  if (leader.second == waiter.client || (courtesy && of_learners <= room / roomy_share)) {
    return std::nullopt;
  }
  return leader.second;
}

}  // namespace vrampool::policy
