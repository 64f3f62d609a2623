#include "daemon/server.hpp"

#include "daemon/system/service.hpp"

namespace vrampool {
namespace {

// A trainer's chunks may be idle only for moments, between two steps.
constexpr Duration shortest_poll = 5ms;
// While nothing stirs, the next poll comes after this share of the calm so far.
constexpr int calm_share = 32;
constexpr Duration longest_poll_for_memory = 25ms;

}  // namespace

Server::Server(EventLoop& loop, Backend& backend, const std::vector<int>& ordinals,
               RawReservation window, PoolPolicy policy, StateFolder state,
               std::string history_file, UniqueFd socket)
    : loop_(loop),
      policy_(std::move(policy)),
      state_(std::move(state)),
      arbiter_(std::vector<Bytes>(ordinals.size())),
      devices_(scheduler_, backend, ordinals, arbiter_),
      chunks_(scheduler_, backend, arbiter_, devices_),
      chronicle_(scheduler_, dispatcher_, arbiter_, roster_, std::move(history_file)),
      reporter_(scheduler_, arbiter_, roster_, devices_, catalog_, waits_, blockers_, state_,
                backend.kind()),
      proposals_(scheduler_, dispatcher_, arbiter_, roster_, tickets_, policy_, failures_,
                 std::bind_front(&Devices::set_aside, &devices_)),
      joining_(scheduler_, dispatcher_, arbiter_, roster_, tickets_, leases_, proposals_, state_,
               backend.kind(), window),
      filling_(dispatcher_, ledger_, roster_, chunks_, grants_, catalog_, quotas_, attachments_,
               waits_, failures_, window),
      listener_(
          loop, accounts_, std::move(socket),
          [this](Session& session, const Message& message) {
            dispatcher_.on_message(session, message);
            settle();
          },
          [this](Session& session) {
            dispatcher_.on_close(session);
            settle();
          }) {
  state_.must_be_written.add([this] { (void)accounts_.save(); });
}

Result<> Server::start(std::string metrics_address, bool old_socket,
                       std::function<void()> on_ready) {
  reporter_.set_metrics_address(std::move(metrics_address));
  on_ready_ = [this, wiped = old_socket && state_.is_new(), then = std::move(on_ready)] {
    // There may be clients of whom no lease tells. Those that run are about to come back.
    if (wiped) joining_.hold_back_newcomers(now() + 1s);
    placements_.await_returns(wiped);
    then();
  };
  apply_policy();
  TRY(leases_.restore());
  lifetimes_.restore(state_.segments_file(), take_stored_fds());
  state_.must_be_written.tell();
  refresh_accounts();
  chronicle_.start();
  devices_.identify();

  // A GPU that hangs must not keep the others closed, so each_second() opens in any case.
  const auto unmeasured = std::make_shared<size_t>(devices_.list().ids().size());
  for (const DeviceId id : devices_.list().ids()) {
    devices_.measure(id, [this, unmeasured] {
      if (--*unmeasured == 0) open_for_clients();
    });
  }
  next_second_ = now() + 1s;
  settle();
  return {};
}

Snapshot Server::snapshot() {
  Snapshot snapshot = reporter_.snapshot();
  placements_.describe(snapshot);
  series_.apply(snapshot.jobs, now());
  return snapshot;
}

void Server::prepare_to_stop() {
  state_.mend();
  chronicle_.finish();
}

void Server::open_for_clients() {
  listener_.accept();
  if (on_ready_) std::exchange(on_ready_, nullptr)();
}

// ---- The config, and the system's accounts

void Server::reload(PoolPolicy policy) {
  policy_ = std::move(policy);
  apply_policy();
  // All together, so that they keep their order.
  proposals_.propose_again([](const Proposal&) { return true; });
  settle();
}

void Server::apply_policy() {
  devices_.apply(policy_);
  arbiter_.set_pause_rules({policy_.pause_after, policy_.paused_capacity.of(machine_memory())});
  accounts_.follow(policy_);
  apply_accounts();
}

void Server::on_accounts_changed() {
  apply_accounts();
  proposals_.follow_caps();
}

void Server::apply_accounts() {
  policy_.uids = accounts_.uids();
  listener_.rename_users();
  roster_.update_all_terms();
  catalog_.update_owners();
  placements_.review_needs();
}

void Server::refresh_accounts() {
  std::set<uid_t> present = catalog_.owners();
  for (const auto& [id, job] : roster_.jobs()) present.insert(job.user.uid);
  for (const DeviceId id : devices_.list().ids()) {
    for (const Outsider& each : devices_[id].processes()) {
      if (each.uid) present.insert(*each.uid);
    }
  }
  accounts_.refresh(present);
}

// ---- Decisions

Scheduler::Callback Server::settling(Callback callback) {
  return [this, callback = std::move(callback)] {
    callback();
    settle();
  };
}

void Server::settle() {
  const TimePoint now = loop_.now();
  // Carrying out an action can be an event of its own.
  for (bool acted = true; acted;) {
    lifetimes_.advance(now);
    devices_.prepare_decision(now);
    for (const DeviceId id : devices_.list().ids()) {
      if (arbiter_.wants_hints(id)) hints_.read(id);
    }
    pauses_.show_sleepers();
    const std::vector<Action> actions = arbiter_.decide(now);
    for (const Action& action : actions) carry_out(action);
    acted = !actions.empty() || pauses_.advance() || now >= lifetimes_.due();
  }
  placements_.advance(now);
  chronicle_.write_if_due();
  devices_.measure_if_due(now);
  steps_.show_turns();
  blockers_.remind(tickets_, now);
  operators_.finish_trims(now);
  loans_.advance_recalls(now);
  set_alarm(now);
  if (checks_invariants) chunks_.check_against_ledger();
}

void Server::carry_out(const Action& action) {
  if (const auto* reclaim = std::get_if<action::Reclaim>(&action))
    return reclaims_.carry_out(*reclaim);
  if (const auto* drop = std::get_if<action::Drop>(&action)) return lifetimes_.carry_out(*drop);
  if (const auto* yield = std::get_if<action::Yield>(&action)) return steps_.carry_out(*yield);
  if (const auto* ended = std::get_if<action::TurnEnded>(&action)) return steps_.carry_out(*ended);
  if (const auto* pause = std::get_if<action::Pause>(&action)) return pauses_.carry_out(*pause);
  if (const auto* wake = std::get_if<action::Wake>(&action)) return pauses_.carry_out(*wake);
  tickets_.answer(action);
}

// ---- Time

// A guarantee can queue for days.
TimePoint Server::next_poll(TimePoint now) const {
  if (tickets_.empty()) return TimePoint::max();
  const Duration calm = now - std::max(roster_.stirred_at(), tickets_.last_asked_at());
  const bool for_memory = std::ranges::any_of(
      devices_.list().ids(), [&](DeviceId id) { return !arbiter_.waiters(id).empty(); });
  return now + std::clamp<Duration>(calm / calm_share, shortest_poll,
                                    for_memory ? longest_poll_for_memory : 1s);
}

void Server::set_alarm(TimePoint now) {
  const TimePoint at =
      std::min({next_second_, lifetimes_.due(), devices_.due(now), operators_.due(),
                leases_.due(now), placements_.due(), pauses_.due(), next_poll(now)});
  if (at >= alarm_at_) return;
  alarm_at_ = at;
  loop_.set_alarm(at, settling([this] { on_alarm(); }));
}

void Server::on_alarm() {
  alarm_at_ = TimePoint::max();
  const TimePoint now = loop_.now();
  leases_.remove_ended_clients();
  if (now >= next_second_) {
    next_second_ = now + 1s;
    each_second();
  }
  if (now >= next_rotation_) {
    next_rotation_ = now + recent;
    arbiter_.rotate_peaks();
  }
}

void Server::each_second() {
  notify_systemd("WATCHDOG=1");
  leases_.close_orphaned_sessions();
  dispatcher_.begin_second();
  listener_.drop_lingering();
  open_for_clients();
  refresh_accounts();
  state_.mend();
  leases_.renew();
  // This also notes which jobs are active.
  for (const DeviceId id : devices_.list().ids()) hints_.read(id);
  failures_.review();
  strays_.review();
  chronicle_.observe();
}

}  // namespace vrampool
