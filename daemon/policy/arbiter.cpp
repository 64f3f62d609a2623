#include "daemon/policy/arbiter.hpp"

namespace vrampool {

// ---- Decisions

std::vector<Action> Arbiter::decide(TimePoint now) {
  sleepers_.begin_decision();
  // Each further pass follows the end of a turn or the answer to a request, so there are few.
  while (serve_all(now)) {
  }
  for (const policy::Round& round : rounds_) headroom_.restore(round);
  requests_.count_waits(now);
  check();
  return std::exchange(actions_, {});
}

// Guarantees go first, then contexts, wakes and requests. True if what waits must be looked at
// again.
bool Arbiter::serve_all(TimePoint now) {
  rounds_.clear();
  for (const DeviceId device : ledger_.devices()) rounds_.push_back({device, now});
  guarantees_.serve(rounds_);
  admissions_.serve(rounds_, now);
  starts_.serve(rounds_, now);
  wakes_.serve(rounds_);
  bool turn_ended = false;
  for (policy::Round& round : rounds_) {
    if (round.clears_for_start) headroom_.end_rest(round.device);
    // Only a job with a turn can be asked to stop at its floor.
    if (wakes_.any_waits(round.device)) courtesy_.follow_work(round);
    granter_.serve(round);
    turn_ended |= turns_.steer(round, contended(round.device));
  }
  // A deadlock comes first, since it may be another's request that must fail.
  return turn_ended || stalls_.break_stall(rounds_, now) ||
         std::ranges::any_of(rounds_, [&](policy::Round& round) {
           return granter_.refuse_one_without_hope(round);
         });
}

bool Arbiter::contended(DeviceId device) const {
  return requests_.any_waits(device) || admissions_.any_waits(device) ||
         starts_.any_waits(device) || wakes_.any_waits(device);
}

bool Arbiter::wants_hints(DeviceId device) const {
  const auto may_queue = [&](const Waiter& waiter) { return courtesy_.is_called_for(waiter); };
  return contended(device) || headroom_.is_short(device) ||
         std::ranges::any_of(requests_.on(device), may_queue);
}

std::optional<Miscount> Arbiter::audit() const {
  const std::optional<Miscount> miscount = ledger_.audit();
  return miscount ? miscount : turns_.audit();
}

void Arbiter::check() const {
  if (!checks_invariants) return;
  if (const auto wrong = audit()) broken_invariant(wrong->what, wrong->found, wrong->expected);
}

// ---- Devices

void Arbiter::set_capacity(DeviceId device, Bytes size, Bytes capacity) {
  const bool fell = capacity < ledger_.device(device).capacity;
  ledger_.set_capacity(device, size, capacity);
  if (fell) turns_.on_capacity_fell(device);
  check();
}

void Arbiter::set_card(DeviceId device, const Card& card) {
  const Card before = ledger_.device(device).card;
  ledger_.set_card(device, card);
  berths_.on_card(device, before);
  headroom_.on_card(device, before);
  check();
}

void Arbiter::rotate_peaks() {
  ledger_.rotate_peaks();
  paces_.rotate_peaks();
  check();
}

// ---- Jobs and clients

void Arbiter::add_job(JobId job, uid_t user) {
  ledger_.add_job(job, user);
  outlook_.add_job(job);
  check();
}

void Arbiter::set_terms(JobId job, Terms terms) {
  ledger_.set_terms(job, std::move(terms));
  turns_.on_terms(job);
  guarantees_.on_terms(job);
  check();
}

void Arbiter::remove_job(JobId job) {
  admissions_.drop(job);
  wakes_.end(job);
  sleepers_.remove_job(job);
  guarantees_.remove_job(job);
  precedence_.remove_job(job);
  outlook_.remove_job(job);
  ledger_.remove_job(job);
  check();
}

void Arbiter::add_client(ClientId client, JobId job) {
  ledger_.add_client(client, job);
  paces_.set(client, {});
  pulses_.add_client(client);
  reclaimer_.reset_client(client);
  turns_.add_client(client);
  check();
}

void Arbiter::set_role(ClientId client, Role role) {
  ledger_.set_role(client, role);
  check();
}

void Arbiter::set_present(ClientId client, bool present) {
  ledger_.set_present(client, present);
  requests_.drop(client);
  berths_.drop(client);
  reclaimer_.reset_client(client);
  turns_.forget_yield(client);
  starts_.drop(client);
  check();
}

void Arbiter::remove_client(ClientId client) {
  set_present(client, false);
  for (const DeviceId device : ledger_.devices()) {
    if (ledger_.held(client, device)) headroom_.on_holder_gone(device);
  }
  turns_.remove_client(client);
  reclaimer_.remove_client(client);
  paces_.remove_client(client);
  pulses_.remove_client(client);
  vain_waits_.remove_client(client);
  outlook_.remove_client(client);
  ledger_.remove_client(client);
  check();
}

void Arbiter::count_failure(JobId job, DeviceId device, Cause cause) {
  ledger_.count(job, device, [&](Activity& activity) { ++activity.failures[number(cause)]; });
  check();
}

// ---- What clients ask and tell

void Arbiter::on_request(const Request& request, TimePoint since) {
  requests_.add(request, since);
  check();
}

void Arbiter::on_admission(Admission admission) {
  admissions_.add(std::move(admission));
  check();
}

void Arbiter::on_start(Start start) {
  starts_.add(std::move(start));
  check();
}

void Arbiter::on_context(ClientId client, DeviceId device, TimePoint now) {
  ledger_.note_context(client, device);
  berths_.on_context(client, device, now);
  check();
}

bool Arbiter::cancel(Ticket ticket, TimePoint now) {
  const bool found =
      requests_.cancel(ticket, now) || admissions_.cancel(ticket) || starts_.cancel(ticket);
  check();
  return found;
}

void Arbiter::on_return(ClientId client, DeviceId device, Bytes bytes) {
  outlook_.on_return(client, device);
  ledger_.set_held(client, device, ledger_.held(client, device) - bytes);
  reclaimer_.on_return(client, device, bytes);
  check();
}

void Arbiter::on_reclaimed(ClientId client, DeviceId device, TimePoint now) {
  reclaimer_.on_reclaimed(client, device, now);
  check();
}

// Every client's hint comes before a decision, so a check after each would take quadratic time.
void Arbiter::on_idle(ClientId client, DeviceId device, Bytes idle) {
  reclaimer_.on_idle(client, device, idle);
}

void Arbiter::on_signs(ClientId client, DeviceId device, const Signs& signs, TimePoint now) {
  reclaimer_.on_idle(client, device, signs.idle);
  outlook_.on_signs(client, device, signs, now);
  if (!ledger_.takes_turns(client)) return;
  paces_.set_varying(client, signs.returns.vary);
  if (const uint64_t steps = pulses_.on_signs(client, signs, now)) {
    paces_.on_steps(client, steps, signs.returns.floor, signs.returns.peak, signs.returns.latest);
    turns_.on_step(client, /*yielded=*/false, now);
  }
}

void Arbiter::on_step(ClientId client, Bytes busy, Bytes peak_busy, bool yielded, TimePoint now) {
  paces_.on_steps(client, 1, busy, peak_busy, now);
  paces_.on_mark(client);
  pulses_.on_step(client, now);
  turns_.on_step(client, yielded, now);
  check();
}

void Arbiter::on_yield(ClientId client, Bytes busy, Bytes peak_busy, TimePoint now) {
  paces_.on_steps(client, 0, busy, peak_busy, now);
  turns_.on_step(client, /*yielded=*/true, now);
  check();
}

// ---- Pauses

void Arbiter::set_sleeper(JobId job, std::optional<Sleeper> sleeper) {
  sleeper ? sleepers_.set(job, std::move(*sleeper)) : sleepers_.remove_job(job);
}

void Arbiter::on_asleep(JobId job, TimePoint now) {
  ledger_.set_paused(job, true);
  wakes_.end(job);
  requests_.park(job, now);
  // A claim would keep the room that the pause makes.
  for (const ClientId client : ledger_.job(job).clients) turns_.end(client);
  check();
}

void Arbiter::on_awake(JobId job, TimePoint wanted_since, TimePoint now) {
  ledger_.set_paused(job, false);
  requests_.unpark(job, wanted_since, now);
  check();
}

void Arbiter::end_wake(JobId job) {
  wakes_.end(job);
  check();
}

// ---- What an earlier daemon granted

void Arbiter::restore_held(ClientId client, DeviceId device, Bytes held) {
  ledger_.set_held(client, device, held);
  check();
}

void Arbiter::restore_guarantee(JobId job, DeviceId device, Bytes guarantee) {
  guarantees_.admit(job, device, guarantee);
  check();
}

void Arbiter::restore_draw(JobId segment, JobId job) {
  for (const DeviceId device : ledger_.devices()) {
    const DeviceAccount& totals = ledger_.device(device);
    guarantees_.draw(
        segment, job, device,
        std::min({totals.committed.beyond(totals.size), ledger_.job_on(segment, device).held,
                  ledger_.job_on(job, device).unused_guarantee()}));
  }
  check();
}

void Arbiter::restore_pace(ClientId client, const Pace& pace) {
  paces_.set(client, pace);
  check();
}

void Arbiter::restore_turn(ClientId client, DeviceId device, Bytes claim, TimePoint now) {
  turns_.restore(client, device, claim, now);
  check();
}

}  // namespace vrampool
