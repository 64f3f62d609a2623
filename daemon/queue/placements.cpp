#include "daemon/queue/placements.hpp"

#include "base/text.hpp"
#include "daemon/jobs/entry.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

// Runs look for a new daemon four times a second. The queue is whole when none has come back for
// this long.
constexpr Duration return_patience = 1s;
// For a run that has been placed and does not join, as after Ctrl-Z. It queues again when it wakes.
constexpr Duration booking_patience = 1min;
constexpr Duration history_patience = 10s;
// A busy job gives chunks back all the time, and each would cost a walk along the queue.
constexpr Duration shortest_period = 20ms;
constexpr Duration longest_period = 1s;

}  // namespace

Placements::Placements(Scheduler& scheduler, Dispatcher& dispatcher, const Arbiter& arbiter,
                       Roster& roster, Devices& devices, Chronicle& chronicle,
                       const PoolPolicy& policy, StateFolder& state)
    : scheduler_(scheduler),
      ledger_(arbiter.ledger()),
      roster_(roster),
      devices_(devices),
      chronicle_(chronicle),
      policy_(policy),
      state_(state),
      surveyor_(arbiter, roster, devices),
      usable_and_charged_(ledger_.device_count()) {
  dispatcher.add(this, &Placements::on_place);
  dispatcher.closed.add([this](const Session& session) { withdraw(session); });
  roster.options_changed.add([this](JobId job) { review_needs(job); });
  // Its program may have had memory outside the pool.
  roster.job_ends.add([this](const Job& job) {
    for (const auto& [device, need] : job.seats) devices_.measure(device);
  });
  state.must_be_written.add([this] {
    if (is_marked_) (void)replace_file(state_.queue_file(), "");
  });
  is_marked_ = access(state.queue_file().c_str(), F_OK) == 0;
}

// ---- Coming and going

Result<> Placements::on_place(const Reply& reply, const wire::PlaceT& place) {
  const Session& session = reply.session();
  if (session.client || tickets_.contains(&session) || !place.join || place.gpus == 0) {
    return error(Status::protocol, "A connection asks for one GPU or more, once, before it joins.");
  }
  withdraw(session);
  TRY_VALUE(waiting, waiting_of(reply, place));
  const Ticket ticket = waiting.candidate.ticket;
  const TimePoint now = scheduler_.now();
  if (now < held_until_ && waiting.candidate.since < awaited_from_)
    held_until_ = now + return_patience;
  count_time(now);
  tickets_[&session] = ticket;
  const bool states_need = waiting.wish.states_need();
  waiting_.emplace(ticket, std::move(waiting));
  if (states_need) {
    enqueue(ticket);
  } else {
    learn_need(ticket, /*by_command=*/place.vague_name);
  }
  return {};
}

Result<Waiting> Placements::waiting_of(const Reply& reply, const wire::PlaceT& place) {
  const wire::JoinT& join = *place.join;
  const User& user = reply.session().user;
  if (!join.job.empty()) TRY(check_name("job name", join.job));
  Waiting waiting{.reply = reply,
                  .name = join.job.empty() ? public_name_of(join.program) : join.job,
                  .command = printable(join.command, max_command_bytes),
                  .origin = printable(join.origin, max_command_bytes),
                  .outer = printable(join.outer_job, max_name_bytes),
                  .wish = {.user = user, .gpus = place.gpus},
                  .candidate = {.ticket = Ticket{++last_ticket_},
                                .user = user.uid,
                                .since = to_time_point(place.since, scheduler_.now()),
                                .gpus = place.gpus}};
  TRY(waiting.wish.options.set_all(join.options));
  for (const DeviceId id : roster_.devices().ids()) {
    const auto is_it = [&](const auto& seen) { return seen->device == roster_.devices()[id].uuid; };
    if (join.devices.empty() || std::ranges::any_of(join.devices, is_it)) waiting.wish.seen[id];
  }
  return waiting;
}

// By the policy and the outer jobs as they are now.
Result<Candidate> Placements::candidate_of(Waiting& waiting) {
  Candidate candidate = waiting.candidate;
  Wish& wish = waiting.wish;
  wish.user = roster_.user_of(wish.user.uid);
  std::vector<JobId>& outers = candidate.outers = {};
  for (const Job* outer = roster_.find_job(wish.user.uid, waiting.outer);
       outer != nullptr && std::ranges::count(outers, outer->id) == 0;
       outer = roster_.find_job(wish.user.uid, outer->outer)) {
    outers.push_back(outer->id);
  }
  for (auto& [device, kept] : wish.seen) {
    kept = 0_B;
    for (const JobId outer : outers) kept += ledger_.job_on(outer, device).guarantee;
  }
  TRY_VALUE(needs, needs_of(wish, policy_, roster_.devices()));
  candidate.needs = std::move(needs);
  const int priority = wish.options.priority;
  candidate.priority = std::min(
      priority, policy_.caps_of(wish.user.uid, wish.user.name).priority.value_or(priority));
  return candidate;
}

// A disk that hangs must not hold up the queue.
void Placements::learn_need(Ticket ticket, bool by_command) {
  const auto go_on = [this, ticket](std::optional<Bytes> need) {
    const auto waiting = waiting_.find(ticket);
    if (waiting == waiting_.end() || !waiting->second.candidate.needs.empty()) return;
    waiting->second.wish.learned = need;
    enqueue(ticket);
  };
  const Waiting& run = waiting_.at(ticket);
  chronicle_.find_need(run.wish.user.uid, run.name, by_command ? run.command : "", go_on);
  scheduler_.post_at(scheduler_.now() + history_patience, [go_on] { go_on(std::nullopt); });
}

// Or again, if its needs have changed.
void Placements::enqueue(Ticket ticket) {
  Waiting& waiting = waiting_.at(ticket);
  const auto candidate = candidate_of(waiting);
  if (!candidate) return take(ticket).reply.send(candidate.error());
  if (*candidate == waiting.candidate) return;
  queue_.remove(ticket);
  queue_.add(waiting.candidate = *candidate);
  decide_at_ = {};
}

void Placements::review_needs(std::optional<JobId> of_outer) {
  std::vector<Ticket> tickets;
  for (const auto& [ticket, waiting] : waiting_) {
    const Candidate& candidate = waiting.candidate;
    if (of_outer ? std::ranges::count(candidate.outers, *of_outer) != 0
                 : !candidate.needs.empty()) {
      tickets.push_back(ticket);
    }
  }
  for (const Ticket ticket : tickets) enqueue(ticket);
}

void Placements::withdraw(const Session& session) {
  if (const auto ticket = tickets_.find(&session); ticket != tickets_.end()) take(ticket->second);
  if (bookings_.erase(&session) != 0) decide_at_ = {};
}

Waiting Placements::take(Ticket ticket) {
  count_time(scheduler_.now());
  Waiting waiting = std::move(waiting_.extract(ticket).mapped());
  tickets_.erase(&waiting.reply.session());
  queue_.remove(ticket);
  decide_at_ = {};
  return waiting;
}

void Placements::count_time(TimePoint now) {
  activity_.queued += (now - std::exchange(counted_to_, now)) * waiting_.size();
}

// ---- From one daemon to the next

void Placements::await_returns(bool in_any_case) {
  if (!is_marked_ && !in_any_case) return;
  awaited_from_ = scheduler_.now();
  decide_at_ = held_until_ = awaited_from_ + return_patience;
}

void Placements::mark_state() {
  if (std::exchange(is_marked_, !waiting_.empty()) == is_marked_) return;
  if (is_marked_) {
    (void)replace_file(state_.queue_file(), "");
  } else {
    unlink(state_.queue_file().c_str());
  }
}

// ---- Decisions

void Placements::advance(TimePoint now) {
  drop_bookings(now);
  if (!queue_.empty()) notice_changes();
  if (now < due()) return;
  // An outer job may have come back after its inner ones.
  if (std::exchange(held_until_, {}) != TimePoint{}) review_needs();

  while (!queue_.empty()) {
    std::vector<const Booking*> bookings;
    bookings.reserve(bookings_.size());
    for (const auto& [session, booked] : bookings_) bookings.push_back(&booked.booking);
    const Survey survey = surveyor_.survey(bookings, queue_.users(), now);
    const auto placement = queue_.decide(survey);
    if (!placement) {
      largest_tenants_ = surveyor_.largest_tenants(survey, bookings);
      break;
    }
    place(*placement, now);
  }
  tell_newcomers();
  mark_state();
  devices_.set_awaited_by_queue(!queue_.empty());
  decided_at_ = now;
  decide_at_ = queue_.empty() ? TimePoint::max() : now + longest_period;
}

TimePoint Placements::due() const { return std::max(decide_at_, held_until_); }

void Placements::notice_changes() {
  if (std::exchange(generation_, ledger_.generation()) != ledger_.generation()) decide_at_ = {};
  for (const DeviceId device : ledger_.devices()) {
    const DeviceAccount& account = ledger_.device(device);
    const auto [usable, charged] = std::exchange(usable_and_charged_[number(device)],
                                                 {account.card.usable(), account.charged});
    if (account.card.usable() > usable) decide_at_ = {};
    if (account.charged < charged) decide_at_ = std::min(decide_at_, decided_at_ + shortest_period);
  }
}

// Once its run has joined, the job has the seats.
void Placements::drop_bookings(TimePoint now) {
  std::vector<std::shared_ptr<Session>> late;
  std::erase_if(bookings_, [&](const auto& entry) {
    Session& session = entry.second.run.reply.session();
    if (!session.client && now >= entry.second.booking.since + booking_patience) {
      late.push_back(session.shared_from_this());
    }
    return session.client.has_value();
  });
  for (const auto& session : late) session->close();
}

void Placements::place(const Placement& placement, TimePoint now) {
  const Waiting waiting = take(placement.ticket);
  Booking booking{.user = waiting.wish.user,
                  .name = waiting.name,
                  .is_inner = waiting.candidate.is_inner(),
                  .since = now};
  wire::PlacedT answer;
  std::string labels;
  for (const DeviceId device : placement.devices) {
    const Need& need = *waiting.candidate.needs[number(device)];
    booking.seats[device] = need.bytes;
    booking.guarantee = std::max(booking.guarantee, need.guarantee);
    append(answer.seats, roster_.devices()[device].uuid, need.bytes);
    labels += (labels.empty() ? "" : ", ") + roster_.devices()[device].label();
  }
  Session& session = waiting.reply.session();
  log_info("Pid {} of {} gets {} for {}.", session.pid, session.user.name, labels,
           quote(waiting.name));
  if (const auto need = waiting.need(placement.devices.front()); need && waiting.wish.learned) {
    answer.notice = text(
        "Placed for {}, which is what jobs of its name have needed. If this one is "
        "larger, give it a --guarantee.",
        *need);
  }
  bookings_.emplace(&session, Booked{waiting, std::move(booking)});
  ++activity_.placed;
  waiting.reply.send(std::move(answer));
}

// ---- Telling

void Placements::tell_newcomers() {
  const std::vector<PlacementQueue::Standing>& standings = queue_.standings();
  for (size_t ahead = 0; ahead < standings.size(); ++ahead) {
    Waiting& waiting = waiting_.at(standings[ahead].candidate->ticket);
    if (std::exchange(waiting.has_been_told, true)) continue;
    std::string news = blocker_of(standings[ahead]);
    if (ahead != 0) {
      const Waiting& first = waiting_.at(standings.front().candidate->ticket);
      news += text(" It is number {} in the queue, and {} of {} is first.", ahead + 1,
                   quote(first.name), first.wish.user.name);
    }
    if (!waiting.need() && !waiting.wish.states_need()) {
      news += " With a --guarantee or a --limit, it could share a GPU.";
    }
    waiting.reply.remind(scheduler_.now(), std::move(news));
  }
}

std::string Placements::blocker_of(const PlacementQueue::Standing& standing) const {
  const Obstacle& obstacle = standing.obstacle;
  const bool is_behind = obstacle.reason == QueueReason::order;
  return vrampool::blocker_of(waiting_.at(standing.candidate->ticket), obstacle,
                              is_behind ? &waiting_.at(obstacle.kept_for) : nullptr,
                              roster_.devices(), largest_tenants_);
}

void Placements::describe(Snapshot& snapshot) {
  const TimePoint now = scheduler_.now();
  count_time(now);
  snapshot.queue_activity = activity_;
  std::vector<QueuedSnapshot>& queue = snapshot.queue;
  if (now < held_until_) {
    for (const auto& [ticket, waiting] : waiting_) {
      queue.emplace_back(waiting.describe(now)).blocker =
          "Waiting for the rest of the last daemon's queue to come back.";
    }
    std::ranges::sort(queue, std::greater{}, [](const QueuedSnapshot& each) {
      return std::pair{each.priority, each.queued_for};
    });
    return;
  }
  for (const auto& [session, booked] : bookings_) {
    if (now < booked.booking.since + 2s) continue;
    queue.emplace_back(booked.run.describe(now)).blocker =
        "It has been given its GPUs, and has yet to take them. It may be stopped.";
  }
  for (const PlacementQueue::Standing& standing : queue_.standings()) {
    const Waiting& waiting = waiting_.at(standing.candidate->ticket);
    QueuedSnapshot& queued = queue.emplace_back(waiting.describe(now));
    queued.need = waiting.need(standing.obstacle.device);
    queued.reason = standing.obstacle.reason;
    queued.blocker = blocker_of(standing);
  }
}

}  // namespace vrampool
