// Dispatch, and all that happens because time passes.
#include "daemon/server.hpp"

#include "base/text.hpp"
#include "daemon/report/json.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"
#include "daemon/system/service.hpp"

namespace vrampool {
namespace {

// Free in every process tried, under sanitizers too. A base left to the kernel often is not.
constexpr Address window_base = 0x5500'0000'0000;
constexpr Bytes window_size = 256_GiB;
// A trainer's chunks may be idle only for moments, between two steps.
constexpr Duration contended_poll = 5ms;

}  // namespace

Server::Server(EventLoop& loop, Backend& backend, PoolDevices devices, PoolPolicy policy,
               StateFolder state, UniqueFd listener)
    : loop_(loop),
      backend_(backend),
      state_(std::move(state)),
      devices_(std::move(devices)),
      arbiter_(std::vector<Bytes>(devices_.size())),
      named_(loop, backend, arbiter_, roster_, devices_, policy_, state_.segments_file(),
             {.new_ticket = [this] { return Ticket{++last_ticket_}; },
              .explain =
                  [this](const Client& client, DeviceId id, Cause cause, Bytes asked,
                         const std::string& detail, const std::string& segment) {
                    return record_failure(client, id, cause, asked, {}, detail, segment);
                  },
              .settle = [this] { settle(); }}),
      failures_(state_.failures_file()),
      sessions_(
          loop, accounts_, std::move(listener),
          [this](Session& session, const Message& message) { on_message(session, message); },
          [this](Session& session) { on_close(session); }) {
  reload(std::move(policy));
}

Result<> Server::start(std::string metrics_address, bool old_socket,
                       std::function<void()> on_ready) {
  metrics_address_ = std::move(metrics_address);
  on_ready_ = [this, wiped = old_socket && state_.is_new(), then = std::move(on_ready)] {
    // There may be clients of whom no lease tells. Those that run are about to come back.
    if (wiped) newcomers_from_ = Clock::now() + 1s;
    then();
  };
  TRY_VALUE(window, backend_.reserve(window_size, window_base));
  window_ = std::move(window);

  TRY_VALUE(leases, state_.live_leases());
  roster_.restore(std::move(leases));
  for (const auto& [id, client] : roster_.clients()) absent_[id] = started_;
  named_.restore(*window_);
  write_state();
  refresh_accounts();

  // A GPU that hangs must not keep the others closed, so each_second() opens in any case.
  const auto unmeasured = std::make_shared<size_t>(devices_.size());
  for (const DeviceId id : device_ids(devices_.size())) {
    measure(id, [this, unmeasured] {
      if (--*unmeasured == 0) open_for_clients();
    });
  }
  next_second_ = Clock::now() + 1s;
  settle();
  return {};
}

void Server::open_for_clients() {
  sessions_.accept();
  if (on_ready_) std::exchange(on_ready_, nullptr)();
}

void Server::reload(PoolPolicy policy) {
  policy_ = std::move(policy);
  for (const DeviceId id : device_ids(devices_.size())) {
    PoolDevice& each = device(id);
    each.apply(policy_);
    update_capacity(id, Clock::now());
    log_info("The pool has {} on {} ({}, {}).", each.size(), each.info().uuid, each.info().name,
             each.info().total);
  }
  accounts_.follow(policy_);
  apply_accounts();
  propose_again([](const Proposal&) { return true; });
  settle();
}

Snapshot Server::snapshot() {
  Snapshot snapshot = reporter_.snapshot();
  snapshot.version = VRAMPOOL_VERSION_TEXT;
  snapshot.backend = to_text(backend_.kind());
  snapshot.metrics_address = metrics_address_;
  snapshot.uptime = Clock::now() - started_;
  for (DeviceSnapshot& device : snapshot.devices) {
    if (state_trouble_.empty() || device.health != Health::ok) continue;
    device.health = Health::degraded;
    device.trouble = state_trouble_;
  }
  return snapshot;
}

// ---- Messages

void Server::on_message(Session& session, const Message& message) {
  if (!on_notice(session, message)) {
    const Asker asker{session.shared_from_this(), message.request};
    ++session.unanswered;
    if (const auto handled = on_request(asker, message); !handled) asker.answer(handled.error());
  }
  settle();
}

// The messages that get no answer. False if it is not one of them.
bool Server::on_notice(Session& session, const Message& message) {
  const auto found = client_of(session);
  Client* client = found ? *found : nullptr;
  if (const auto* returned = message.as<wire::ReturnT>()) {
    if (client != nullptr) take_back(*client, *returned);
  } else if (const auto* ended = message.as<wire::StepT>()) {
    if (client != nullptr) step(*client, *ended);
  } else if (const auto* verdict = message.as<wire::VerdictT>()) {
    if (client != nullptr) on_verdict(client->id, *verdict);
  } else if (const auto* closed = message.as<wire::CloseSegmentT>()) {
    if (client != nullptr) client->segments.erase(closed->segment);
  } else if (const auto* let_go = message.as<wire::CloseNamedT>()) {
    if (client != nullptr) named_.close(*client, let_go->hold);
  } else if (const auto* reclaimed = message.as<wire::ReclaimedT>()) {
    const auto id = roster_.find_device(reclaimed->device);
    if (client == nullptr || !id) return true;
    arbiter_.on_reclaimed(client->id, *id, Clock::now());
    for (PendingTrim& trim : trims_) trim.awaited.erase({client->id, *id});
  } else if (const auto* recalled = message.as<wire::RecalledT>()) {
    recalls_.on_recalled(session, recalled->number, message.fds);
  } else if (const auto* cancelled = message.as<wire::CancelT>()) {
    cancel(session, RequestId{cancelled->request});
    named_.cancel(session, RequestId{cancelled->request});
    recalls_.cancel(session, RequestId{cancelled->request});
  } else {
    return false;
  }
  return true;
}

// A handler that succeeds has answered, or will.
Result<> Server::on_request(const Asker& asker, const Message& message) {
  Session& session = *asker.session;
  if (const auto* hello = message.as<wire::HelloT>()) return greet(asker, *hello);
  if (!session.greeted) return error(Status::protocol, "A connection must begin with a Hello.");
  if (session.unanswered > max_unanswered_requests) {
    return error(Status::denied,
                 "This connection has {} requests under way. Wait for their answers.",
                 max_unanswered_requests);
  }
  if (const auto* body = message.as<wire::GrowT>()) return grow(asker, *body);
  if (const auto* body = message.as<wire::FetchT>()) return fetch(asker, *body);
  if (const auto* body = message.as<wire::OpenSegmentT>()) return open_segment(asker, *body);
  if (const auto* body = message.as<wire::GetRoomT>()) return tell_room(asker, *body);
  if (const auto* body = message.as<wire::OversizeT>()) return refuse_oversize(asker, *body);
  if (NamedSegments::serves(message)) {
    TRY_VALUE(client, client_of(session));
    return named_.on_request(asker, *client, message);
  }

  TRY(sessions_.spend(session.user.uid));
  if (const auto* body = message.as<wire::RemoveNamedT>()) {
    return named_.remove(asker, {}, body->name, is_administrator(session));
  }
  if (const auto* body = message.as<wire::RemoveNamedOfT>()) {
    return named_.remove(asker, body->owner, body->name, is_administrator(session));
  }
  if (const auto* body = message.as<wire::ListNamedT>()) {
    TRY_VALUE(segments, named_.snapshot_of(session, body->owner));
    return answer_with_json(asker, status_json({.segments = std::move(segments)}));
  }
  if (const auto* body = message.as<wire::JoinT>()) return join(asker, *body, message.fds);
  if (const auto* body = message.as<wire::SetJobT>()) return set_job(asker, *body);
  if (const auto* body = message.as<wire::TrimT>()) return trim(asker, *body);
  if (message.as<wire::GetStatusT>() != nullptr) return tell_status(asker);
  if (const auto* body = message.as<wire::GetFailuresT>()) return tell_failures(asker, *body);
  return error(Status::unsupported, "vrampoold {} does not know this request. Upgrade the daemon.",
               VRAMPOOL_VERSION_TEXT);
}

Result<> Server::greet(const Asker& asker, const wire::HelloT& hello) {
  if (hello.oldest_version > wire_version || hello.newest_version < 1) {
    return error(
        Status::unsupported,
        "The client speaks versions {} to {} of the protocol, and vrampoold {} speaks 1 to "
        "{}. Upgrade the daemon.",
        hello.oldest_version, hello.newest_version, VRAMPOOL_VERSION_TEXT, wire_version);
  }
  wire::WelcomeT welcome;
  welcome.version = std::min(hello.newest_version, wire_version);
  welcome.backend = to_text(backend_.kind());
  welcome.window_base = window_->base;
  welcome.window_bytes = window_->size.count();
  for (const auto& each : devices_) {
    append(welcome.devices) = {.uuid = each->info().uuid, .pool_bytes = each->size().count()};
  }
  asker.session->greeted = true;
  asker.answer(std::move(welcome));
  return {};
}

void Server::on_close(Session& session) {
  const TimePoint now = Clock::now();
  const auto withdraw = [&](const auto& entry) {
    if (entry.second.asker.session.get() != &session) return false;
    arbiter_.cancel(entry.first, now);
    return true;
  };
  std::erase_if(grows_, withdraw);
  std::erase_if(proposals_, withdraw);
  std::erase_if(starts_, withdraw);
  named_.cancel(session);
  recalls_.cancel(session);
  if (const auto id = session.client) {
    record_undecided(*id);
    roster_.detach(roster_.client(*id));
    named_.review(roster_.client(*id));
    absent_[*id] = now;
    check_leases(/*all=*/false);
  }
  settle();
}

// ---- Decisions

void Server::settle() {
  const TimePoint now = Clock::now();
  // Carrying out an action can be an event of its own.
  for (bool acted = true; acted;) {
    named_.settle(now);
    for (uint32_t index = 0; index < devices_.size(); ++index) {
      devices_[index]->keep_ballast(arbiter_.ballast(DeviceId{index}));
      update_capacity(DeviceId{index}, now);
      if (arbiter_.wants_idle(DeviceId{index})) read_idle_hints(DeviceId{index});
    }
    const std::vector<Action> actions = arbiter_.decide(now);
    for (const Action& action : actions) carry_out(action);
    acted = !actions.empty() || named_.is_due(now);
  }
  for (uint32_t index = 0; index < devices_.size(); ++index) {
    if (now >= measurement_due(DeviceId{index}, now)) measure(DeviceId{index});
    for (const ClientId holder : arbiter_.turn_holders(DeviceId{index})) {
      turns_on_timeline_.try_emplace(holder, "turn");
    }
  }
  tell_waiters(now);
  finish_trims(now);
  recalls_.settle(now);
  set_alarm(now);
}

void Server::carry_out(const Action& action) {
  const auto send = [&](ClientId id, Message message) {
    const auto entry = roster_.clients().find(id);
    if (entry != roster_.clients().end() && entry->second.session) {
      entry->second.session->send(std::move(message));
    }
  };
  if (named_.carry_out(action)) return;
  if (const auto* grant = std::get_if<action::Grant>(&action)) {
    create(std::move(grows_.extract(grant->ticket).mapped()));
  } else if (const auto* full = std::get_if<action::Full>(&action)) {
    const auto entry = grows_.extract(full->ticket);
    fail(entry.mapped(), wire::FullT{.available_bytes = full->available.count()});
  } else if (const auto* refuse = std::get_if<action::Refuse>(&action)) {
    if (const auto proposal = proposals_.extract(refuse->ticket)) {
      refuse_guarantee(proposal.mapped());
    } else if (const auto entry = grows_.extract(refuse->ticket)) {
      refuse_growth(entry.mapped(), refuse->cause);
    }
  } else if (const auto* admit = std::get_if<action::Admit>(&action)) {
    if (auto proposal = proposals_.extract(admit->ticket)) propose(std::move(proposal.mapped()));
  } else if (const auto* ready = std::get_if<action::Begin>(&action)) {
    if (const auto start = starts_.extract(ready->ticket)) begin(start.mapped());
  } else if (const auto* reclaim = std::get_if<action::Reclaim>(&action)) {
    send(reclaim->client, wire::ReclaimT{.device = device(reclaim->device).info().uuid,
                                         .bytes = reclaim->bytes.count()});
  } else if (const auto* yield = std::get_if<action::Yield>(&action)) {
    send(yield->client, wire::YieldT{.wanted = yield->wanted});
  } else if (const auto* ended = std::get_if<action::TurnEnded>(&action)) {
    turns_on_timeline_.erase(ended->client);
    const auto entry = roster_.clients().find(ended->client);
    if (entry != roster_.clients().end()) (void)roster_.write_lease(entry->second);
  }
}

// A client that hears nothing takes the daemon for dead.
void Server::tell_waiters(TimePoint now) {
  const auto tell = [&](auto& pending, const auto& request, bool for_turn) {
    if (now < pending.told_at + 1s) return;
    pending.told_at = now;
    Message queued{wire::QueuedT{.reason = reporter_.blocker(request), .for_turn = for_turn}};
    queued.request = pending.asker.request;
    pending.asker.session->send_if_possible(std::move(queued));
  };
  for (uint32_t index = 0; index < devices_.size(); ++index) {
    for (const Waiter& each : arbiter_.waiters(DeviceId{index})) {
      if (each.on_behalf_of) {
        tell(named_.growth_of(each.ticket), each, /*for_turn=*/false);
      } else {
        tell(grows_.at(each.ticket), each, each.for_turn);
      }
    }
  }
  for (const Admission& each : arbiter_.admissions()) {
    tell(proposals_.at(each.ticket), each, /*for_turn=*/false);
  }
  for (const Start& each : arbiter_.starts()) {
    tell(starts_.at(each.ticket), each, /*for_turn=*/false);
  }
}

// ---- Time

void Server::set_alarm(TimePoint now) {
  TimePoint at = std::min(next_second_, named_.due());
  if (!grows_.empty() || !proposals_.empty() || !starts_.empty() || named_.waits_for_memory()) {
    at = std::min(at, now + contended_poll);
  }
  for (uint32_t index = 0; index < devices_.size(); ++index) {
    at = std::min(at, measurement_due(DeviceId{index}, now));
  }
  for (const PendingTrim& trim : trims_) at = std::min(at, trim.deadline);
  // A dying process closes its socket moments before it loses its lock.
  for (const auto& [id, since] : absent_) at = std::min(at, now + 1ms + (now - since) / 4);
  if (at >= alarm_at_) return;
  alarm_at_ = at;
  loop_.set_alarm(at, [this] { on_alarm(); });
}

void Server::on_alarm() {
  alarm_at_ = TimePoint::max();
  const TimePoint now = Clock::now();
  const bool new_second = now >= next_second_;
  check_leases(/*all=*/new_second);
  if (new_second) {
    next_second_ = now + 1s;
    each_second();
  }
  if (now >= next_rotation_) {
    next_rotation_ = now + recent;
    arbiter_.rotate_peaks();
  }
  settle();
}

void Server::each_second() {
  notify_systemd("WATCHDOG=1");
  sessions_.begin_second();
  open_for_clients();
  refresh_accounts();
  mend_state();
  renew_leases();
  // This also notes which jobs are active.
  for (const DeviceId id : device_ids(devices_.size())) read_idle_hints(id);
}

}  // namespace vrampool
