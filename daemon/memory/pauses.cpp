#include "daemon/memory/pauses.hpp"

#include "base/text.hpp"
#include "daemon/jobs/pausable.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

using Phase = Slumber::Phase;

// For a job's calls and its GPU's work to end. An idle job has none.
constexpr Duration idle_patience = 250ms;
constexpr Duration busy_patience = 10s;
// Beyond that, for its answer.
constexpr Duration answer_patience = 2s;
// A job that gives nothing back for this long is not counted on.
constexpr Duration stall_patience = 10s;
constexpr Duration rest_after_failure = 10s;
constexpr Duration retry_period = 500ms;
constexpr int thrash_factor = 20;
constexpr Duration look_period = 25ms;

Duration patience_of(bool if_idle) { return if_idle ? idle_patience : busy_patience; }

void answer(std::vector<Reply>& replies, const Result<>& outcome) {
  for (const Reply& reply : std::exchange(replies, {})) {
    reply.send(outcome ? Message{wire::DoneT{}} : Message{outcome.error()});
  }
}

Error cannot_pause(const Job& job, const Error& why) {
  return error(why.status, "Cannot pause job {}. {}", quote(job.name), why.message);
}

}  // namespace

Pauses::Pauses(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
               Operators& operators, NameOf name_of)
    : scheduler_(scheduler),
      arbiter_(arbiter),
      ledger_(arbiter.ledger()),
      roster_(roster),
      operators_(operators),
      name_of_(std::move(name_of)),
      last_order_(scheduler.now().time_since_epoch() / 1ns) {
  dispatcher.add(this, &Pauses::pause);
  dispatcher.add(this, &Pauses::resume);
  dispatcher.add(this, &Pauses::on_state);
  dispatcher.withdrawn.add(std::bind_front(&Pauses::on_withdrawn, this));
  roster.client_welcomed.add([this](const Client& client) {
    if (client.gated) roster_.send(client.id, wire::PauseOrderT{.number = ++last_order_});
  });
  roster.client_absent.add([this](Client& client) {
    if (std::exchange(client.slumber, std::nullopt)) course_of(client.job).awaited.erase(client.id);
  });
  roster.job_ends.add([this](const Job& job) { on_job_end(job); });
}

Pauses::Course& Pauses::course_of(JobId job) {
  restless_.insert(job);
  return courses_[job];
}

// ---- What is asked and told

Result<> Pauses::pause(const Reply& reply, const wire::PauseJobT& pause) {
  const Session& session = reply.session();
  const bool is_own = pause.job.empty() && session.client;
  TRY_VALUE(id, is_own ? roster_.client(*session.client).job
                       : operators_.job_to_change(session, pause.job, pause.user));
  Job& job = roster_.job(id);
  if (const auto able = check_pausable(job, roster_, ledger_); !able && !job.slumber.is_paused()) {
    return cannot_pause(job, able.error());
  }
  Course& course = course_of(id);
  course.pausers.push_back(reply);
  if (!is_own || !job.slumber.held) {
    course.reason = is_own ? "by itself" : text("by {}", session.user.name);
  }
  if (is_own) return {};
  job.slumber.held = true;
  course.is_resumed = false;
  answer(course.resumers, error(Status::interrupted, "{} has paused job {} again.",
                                session.user.name, quote(job.name)));
  return {};
}

Result<> Pauses::resume(const Reply& reply, const wire::ResumeJobT& resume) {
  TRY_VALUE(id, operators_.job_to_change(reply.session(), resume.job, resume.user));
  Job& job = roster_.job(id);
  Course& course = course_of(id);
  course.resumers.push_back(reply);
  course.is_resumed = true;
  job.slumber.held = false;
  return {};
}

void Pauses::on_state(Session& session, const wire::PauseStateT& state) {
  if (!session.client || !roster_.client(*session.client).gated) return;
  Client& client = roster_.client(*session.client);
  const auto by_device = [&](const std::vector<std::unique_ptr<wire::DeviceBytesT>>& list) {
    std::map<DeviceId, Bytes> sizes;
    for (const auto& each : list) {
      const auto id = roster_.devices().find(each->device);
      if (id && client.devices.contains(*id)) sizes[*id] = std::min(Bytes{each->bytes}, max_size);
    }
    return sizes;
  };
  const bool is_new = !client.slumber;
  client.slumber = {.order = state.order,
                    .stage = std::min(PauseStage{state.stage}, PauseStage::paused),
                    .wanted = state.wanted,
                    .held = state.held,
                    .reason = printable(state.reason, max_command_bytes),
                    .trouble = printable(state.trouble, max_command_bytes),
                    .host = std::min(Bytes{state.host_bytes}, max_size),
                    .away = by_device(state.away),
                    .pinned = by_device(state.pinned)};
  Course& course = course_of(client.job);
  if (state.order == course.order) course.awaited.erase(client.id);
  // An earlier daemon, or an earlier connection, has left it half way.
  if (is_new && client.slumber->stage == PauseStage::drained) {
    roster_.send(client.id,
                 wire::PauseOrderT{.number = ++last_order_, .step = number(PauseStep::wake)});
  }
}

// What was asked for goes on, so Ctrl-C leaves no job half way.
void Pauses::on_withdrawn(const Session& session, std::optional<RequestId> request) {
  for (const JobId id : restless_) {
    for (std::vector<Reply>* replies : {&courses_.at(id).pausers, &courses_.at(id).resumers}) {
      std::erase_if(*replies, [&](const Reply& reply) {
        if (reply.is_to(session, request)) reply.send(cancellation());
        return reply.is_to(session, request);
      });
    }
  }
}

void Pauses::on_job_end(const Job& job) {
  restless_.erase(job.id);
  auto course = courses_.extract(job.id);
  if (!course) return;
  const Error ended = error(Status::not_found, "Job {} has ended.", quote(job.name));
  answer(course.mapped().pausers, ended);
  answer(course.mapped().resumers, ended);
}

// ---- The policy

void Pauses::show_sleepers() {
  const auto is_contended = [&](DeviceId device) { return arbiter_.contended(device); };
  if (courses_.empty() || std::ranges::none_of(ledger_.devices(), is_contended)) return;
  for (const auto& [id, course] : courses_) show(roster_.job(id), course);
}

void Pauses::show(const Job& job, const Course& course) {
  const Phase phase = job.slumber.phase;
  if (phase == Phase::awake && !check_pausable(job, roster_, ledger_)) {
    return arbiter_.set_sleeper(job.id, std::nullopt);
  }
  const bool is_leaving =
      phase == Phase::draining ||
      (phase == Phase::leaving && scheduler_.now() < course.moved_at + stall_patience);
  Sleeper sleeper{.phase = phase == Phase::awake ? Sleeper::Phase::awake
                           : is_leaving          ? Sleeper::Phase::leaving
                                                 : Sleeper::Phase::away,
                  .staying = std::vector<Bytes>(ledger_.device_count()),
                  .spared_until = job.slumber.spared_until,
                  .unable_until = course.unable_until};
  for (const Client* gated : gated_clients(job, roster_, ledger_)) {
    Client& client = roster_.client(gated->id);
    Bytes live;
    for (const auto& [device, there] : client.devices) {
      const Bytes staying = client.slumber->pinned_on(device);
      sleeper.staying[number(device)] += staying + there.orphaned;
      const Usage& usage = roster_.sample(client, device).usage;
      live += (usage.live + usage.rounding).beyond(staying);
    }
    sleeper.host += client.slumber->stage == PauseStage::running ? live : client.slumber->host;
  }
  sleeper.idle_since = std::max(job.active_at, course.busy_at);
  arbiter_.set_sleeper(job.id, std::move(sleeper));
}

void Pauses::carry_out(const action::Pause& pause) {
  Job& job = roster_.job(pause.job);
  Course& course = course_of(job.id);
  if (course.pausers.empty() && !job.slumber.held) course.reason = "for " + name_of_(pause.asker);
  course.for_request = true;
  course.if_idle = pause.if_idle;
  begin(job, course);
}

void Pauses::carry_out(const action::Wake& wake) {
  Job& job = roster_.job(wake.job);
  job.slumber.phase = Phase::waking;
  order(job, course_of(job.id), PauseStep::wake);
}

// ---- The phases

bool Pauses::advance() {
  for (const Waiter& waiter : arbiter_.parked()) restless_.insert(waiter.blocked_job);
  bool changed = false;
  for (auto id = restless_.begin(); id != restless_.end();) {
    Job& job = roster_.job(*id);
    Course& course = courses_.at(*id);
    const Phase phase = job.slumber.phase;
    const bool moved = phase == Phase::awake      ? while_awake(job, course)
                       : phase == Phase::draining ? while_draining(job, course)
                       : phase == Phase::leaving  ? while_leaving(job, course)
                       : phase == Phase::waking   ? while_waking(job, course)
                                                  : while_paused(job, course);
    if (moved) show(job, course);
    changed |= moved;
    remind(job, course);
    const bool rests = !moved && !job.slumber.blocked_since && course.resumers.empty() &&
                       (phase == Phase::awake || phase == Phase::paused);
    id = rests ? restless_.erase(id) : std::next(id);
  }
  return changed;
}

TimePoint Pauses::due() const {
  return restless_.empty() ? TimePoint::max() : scheduler_.now() + look_period;
}

bool Pauses::while_awake(Job& job, Course& course) {
  const TimePoint now = scheduler_.now();
  if (std::exchange(course.has_promise, false)) {
    arbiter_.end_wake(job.id);
    return true;
  }
  // An earlier daemon has paused it.
  for (const Client* client : gated_clients(job, roster_, ledger_)) {
    if (client->slumber->stage != PauseStage::paused) continue;
    arbiter_.on_asleep(job.id, now);
    job.slumber.phase = Phase::paused;
    job.slumber.paused_at = now;
    job.slumber.held |= client->slumber->held && !course.is_resumed;
    if (course.pausers.empty()) course.reason = client->slumber->reason;
    job.slumber.figures.reason = course.reason;
    job.slumber.figures.stayed = held_by(job);
    return true;
  }
  if (!course.pausers.empty() || job.slumber.held) {
    course.for_request = course.if_idle = false;
    begin(job, course);
    return true;
  }
  // One that has yet to say may be paused.
  const auto is_silent = [&](ClientId id) {
    const Client& client = roster_.client(id);
    return !client.slumber && (client.gated || !client.session);
  };
  if (course.is_resumed && std::ranges::any_of(ledger_.job(job.id).clients, is_silent)) {
    return false;
  }
  course.is_resumed = false;
  answer(course.resumers, {});
  return false;
}

void Pauses::begin(Job& job, Course& course) {
  job.slumber.phase = Phase::draining;
  order(job, course, PauseStep::drain);
}

bool Pauses::while_draining(Job& job, Course& course) {
  const TimePoint now = scheduler_.now();
  const bool is_late = now >= course.ordered_at + patience_of(course.if_idle) + answer_patience;
  if (!course.awaited.empty() && !is_late && trouble_of(job, course).empty()) return false;
  if (const auto drained = check_drained(job, course); !drained) {
    give_up(job, course, drained.error());
    return true;
  }
  const bool is_asked_for = !course.pausers.empty() || job.slumber.held;
  if (!is_asked_for && course.for_request && !arbiter_.sleepers().counts_on(job.id)) {
    job.slumber.phase = Phase::awake;
    order(job, course, PauseStep::wake);
    return true;
  }
  arbiter_.on_asleep(job.id, now);
  job.slumber.phase = Phase::leaving;
  job.slumber.figures.reason = course.reason;
  course.least_held = held_by(job);
  course.moved_at = now;
  order(job, course, PauseStep::evict);
  return true;
}

Result<> Pauses::check_drained(const Job& job, const Course& course) const {
  if (const std::string trouble = trouble_of(job, course); !trouble.empty()) {
    return Error{Status::denied, trouble};
  }
  TRY(check_pausable(job, roster_, ledger_));
  for (const Client* client : gated_clients(job, roster_, ledger_)) {
    const bool is_silent = course.awaited.contains(client->id);
    if (!is_silent && client->slumber->stage == PauseStage::drained) continue;
    return error(
        Status::denied, "Its process {} {}.", client->pid,
        is_silent ? "does not answer. It may be stopped" : "has only just started. Try again");
  }
  return check_paused_capacity(host_bytes(job, roster_, ledger_),
                               arbiter_.sleepers().host_room(job.id));
}

void Pauses::give_up(Job& job, Course& course, const Error& why) {
  const TimePoint now = scheduler_.now();
  // A call may have come just then, which is no failure and shows on its page.
  const bool was_not_idle = course.if_idle && why.message == not_idle_trouble;
  if (was_not_idle) {
    course.busy_at = now + std::max(idle_patience - roster_.policy().pause_after, Duration{});
  } else {
    course.unable_until = now + rest_after_failure;
    if (std::exchange(job.slumber.trouble, why.message) != why.message) {
      log_warning("Cannot pause job {} of {}. {}", quote(job.name), job.user.name, why.message);
    }
  }
  job.slumber.phase = Phase::awake;
  order(job, course, PauseStep::wake);
  // One who has asked meanwhile gets a try that waits for a busy job.
  if (course.if_idle) return;
  job.slumber.held = false;
  answer(course.pausers, cannot_pause(job, why));
}

bool Pauses::while_leaving(Job& job, Course& course) {
  const TimePoint now = scheduler_.now();
  if (const Bytes held = held_by(job); held < course.least_held) {
    course.least_held = held;
    course.moved_at = now;
  }
  if (!course.awaited.empty()) return false;
  const std::string trouble = trouble_of(job, course);
  if (!has_stage(job, PauseStage::paused)) {
    arbiter_.on_awake(job.id, now, now);
    give_up(job, course, {Status::denied, trouble.empty() ? "Its processes have left." : trouble});
    return true;
  }
  Slumber& slumber = job.slumber;
  slumber.phase = Phase::paused;
  slumber.paused_at = now;
  slumber.trouble = trouble;
  slumber.figures.count += 1;
  const Bytes moved = host_bytes(job, roster_, ledger_);
  slumber.figures.moved += moved;
  slumber.figures.reason = course.reason;
  slumber.figures.stayed = held_by(job);
  course.cost = now - course.ordered_at;
  log_info("Job {} of {} is paused {}: {} moved in {}, and {} stays.{}{}", quote(job.name),
           job.user.name, course.reason, moved, course.cost, held_by(job),
           trouble.empty() ? "" : " ", trouble);
  if (trouble.empty()) return true;
  slumber.held = false;
  course.unable_until = now + rest_after_failure;
  answer(course.pausers,
         error(Status::system, "Job {} has kept {}, and wakes at its next GPU call. {}",
               quote(job.name), held_by(job), trouble));
  return true;
}

// Or queued.
bool Pauses::while_paused(Job& job, Course& course) {
  Slumber& slumber = job.slumber;
  if (!has_stage(job, PauseStage::paused)) {
    // Those that were paused have ended, or will tell of it when they are back.
    slumber.held = slumber.held && !course.pausers.empty();
    finish_waking(job, course);
    return true;
  }
  if (!course.pausers.empty()) slumber.figures.reason = course.reason;
  answer(course.pausers, {});
  Wake wake{.job = job.id,
            .away = std::vector<Bytes>(ledger_.device_count()),
            .awaited = std::vector<Bytes>(ledger_.device_count())};
  bool is_wanted = course.is_resumed;
  for (const Waiter& waiter : arbiter_.parked()) {
    is_wanted |= waiter.blocked_job == job.id;
    if (waiter.job == job.id) wake.awaited[number(waiter.device)] += waiter.bytes;
  }
  bool is_noted = true;
  for (const Client* client : gated_clients(job, roster_, ledger_)) {
    const ProcessSlumber& its = *client->slumber;
    is_wanted |= its.wanted;
    is_noted &= its.stage != PauseStage::paused || its.held == slumber.held;
    for (const auto& [device, bytes] : its.away) wake.away[number(device)] += bytes;
  }
  if (!is_noted && course.awaited.empty()) order(job, course, PauseStep::note);
  slumber.blocked_since =
      is_wanted ? std::optional{slumber.blocked_since.value_or(scheduler_.now())} : std::nullopt;

  const Phase next = is_wanted && !slumber.held ? Phase::queued : Phase::paused;
  const bool changes = std::exchange(slumber.phase, next) != next;
  if (next == Phase::queued) {
    wake.since = *(course.wanted_since = course.wanted_since.value_or(scheduler_.now()));
    wake.is_overdue = scheduler_.now() - wake.since >= ledger_.terms(job.id).wait;
    arbiter_.on_wake(std::move(wake));
  } else if (changes) {
    course.wanted_since.reset();
    arbiter_.end_wake(job.id);
  }
  return changes;
}

bool Pauses::while_waking(Job& job, Course& course) {
  if (!course.awaited.empty()) return false;
  const TimePoint now = scheduler_.now();
  if (!has_stage(job, PauseStage::paused)) {
    PauseFigures& figures = job.slumber.figures;
    figures.latest_waking = now - course.wanted_since.value_or(now);
    figures.waking += figures.latest_waking;
    job.slumber.spared_until = now + (course.cost + (now - course.ordered_at)) * thrash_factor;
    log_info("Job {} of {} is awake, after {}.", quote(job.name), job.user.name,
             figures.latest_waking);
    finish_waking(job, course);
    return true;
  }
  const std::string trouble = trouble_of(job, course);
  if (trouble.empty()) {
    // A process has come back that the promise did not count.
    arbiter_.end_wake(job.id);
    job.slumber.phase = Phase::paused;
    course.is_resumed = true;
    return true;
  }
  if (std::exchange(job.slumber.trouble, trouble) != trouble) {
    log_warning("Cannot wake job {} of {} yet. {}", quote(job.name), job.user.name, trouble);
  }
  if (now >= course.ordered_at + retry_period) order(job, course, PauseStep::wake);
  return false;
}

void Pauses::finish_waking(Job& job, Course& course) {
  const TimePoint now = scheduler_.now();
  arbiter_.on_awake(job.id, course.wanted_since.value_or(now), now);
  job.slumber.figures = job.slumber.figures_at(now);
  job.slumber.phase = Phase::awake;
  job.slumber.trouble.clear();
  job.slumber.blocked_since.reset();
  job.active_at = now;
  course.wanted_since.reset();
  course.has_promise = true;
}

// ---- Orders and answers

void Pauses::order(const Job& job, Course& course, PauseStep step) {
  course.order = ++last_order_;
  course.ordered_at = scheduler_.now();
  course.awaited.clear();
  for (const Client* client : gated_clients(job, roster_, ledger_)) {
    course.awaited.insert(client->id);
    roster_.send(
        client->id,
        wire::PauseOrderT{.number = course.order,
                          .step = static_cast<uint8_t>(step),
                          .held = job.slumber.held,
                          .reason = course.reason,
                          .patience_ms = static_cast<uint64_t>(patience_of(course.if_idle) / 1ms),
                          .if_idle = course.if_idle,
                          .idle_ms = static_cast<uint64_t>(roster_.policy().pause_after / 1ms)});
  }
}

void Pauses::remind(const Job& job, const Course& course) {
  const TimePoint now = scheduler_.now();
  const Phase phase = job.slumber.phase;
  for (const std::vector<Reply>* replies : {&course.pausers, &course.resumers}) {
    for (const Reply& reply : *replies) {
      if (now < reply.reminder_due()) continue;
      reply.remind(now, text("Job {} {}.", quote(job.name),
                             phase == Phase::queued     ? "waits for room in the pool"
                             : phase == Phase::waking   ? "is moving in"
                             : phase == Phase::leaving  ? "is moving out"
                             : phase == Phase::draining ? "is finishing its work"
                                                        : "has a process that is not in touch"));
    }
  }
}

bool Pauses::has_stage(const Job& job, PauseStage stage) const {
  return std::ranges::any_of(gated_clients(job, roster_, ledger_),
                             [&](const Client* client) { return client->slumber->stage == stage; });
}

std::string Pauses::trouble_of(const Job& job, const Course& course) const {
  for (const Client* client : gated_clients(job, roster_, ledger_)) {
    const ProcessSlumber& its = *client->slumber;
    if (its.order == course.order && !its.trouble.empty()) return its.trouble;
  }
  return {};
}

Bytes Pauses::held_by(const Job& job) const {
  Bytes sum;
  for (const JobOnDevice& there : ledger_.job(job.id).on_devices) sum += there.held;
  return sum;
}

}  // namespace vrampool
