#include "tests/daemon/policy/world.hpp"

#include <gtest/gtest.h>

#include "tests/daemon/policy/oracle.hpp"

namespace vrampool::test {
namespace {

constexpr Duration tick = 50ms;
// A step climbs to its top in this many allocations.
constexpr int phases = 3;

}  // namespace

World::World(std::vector<Bytes> sizes, uint64_t seed, Bytes context, Bytes headroom)
    : scene_{std::move(sizes), context, headroom}, arbiter_(scene_.sizes), random_(seed) {}

std::vector<Outcome> World::run(Duration limit) {
  std::deque<Job>& jobs = scene_.jobs;
  const auto is_over = [](const Job& job) { return job.state == Job::State::ended; };
  for (; scene_.time < limit && !std::ranges::all_of(jobs, is_over) && !testing::Test::HasFailure();
       scene_.time += tick) {
    change_surroundings();
    const size_t first = random_();
    for (size_t i = 0; i < jobs.size(); ++i) advance(jobs[(first % 1024 + i) % jobs.size()]);
    settle();
    check_books(scene_, arbiter_);
    check_waiters(scene_, arbiter_);
  }
  std::vector<Outcome> outcomes;
  outcomes.reserve(jobs.size());
  for (const Job& job : jobs) outcomes.push_back(job.outcome);
  return outcomes;
}

// ---- Outside the pool

void World::change_surroundings() {
  const Duration time = scene_.time;
  for (auto& [outsider, got] : scene_.outsiders) {
    const Bytes free = scene_.left(outsider.device) - scene_.held(outsider.device);
    if (time == outsider.from) got = std::min(outsider.bytes, free);
    if (time == outsider.until) got = 0_B;
  }
  const auto is_now = [&](const Reload& each) { return time == each.from || time == each.until; };
  if (std::ranges::none_of(scene_.reloads, is_now)) return;
  scene_.overdrawn = true;
  measure();
  for (const Job& job : scene_.jobs) {
    if (job.is_admitted()) arbiter_.set_terms(job.id, scene_.terms_of(job.plan));
  }
}

void World::measure() {
  for (const DeviceId device : scene_.devices()) {
    const Card card{.left = scene_.left(device),
                    .headroom = scene_.headroom,
                    .outside = scene_.context * scene_.contexts(device) + scene_.foreign(device),
                    .foreign = scene_.foreign(device),
                    .contexts = scene_.contexts(device),
                    .context = scene_.context,
                    .spare = scene_.context};
    arbiter_.set_capacity(device, scene_.size(device), scene_.capacity(device));
    arbiter_.set_card(device, card);
  }
}

// ---- A job's life

void World::advance(Job& job) {
  const Plan& plan = job.plan;
  const Duration time = scene_.time;
  if (job.state == Job::State::unborn && time >= plan.starts_at) {
    job.id = JobId{++last_id_};
    job.ticket = Ticket{++last_id_};
    job.state = Job::State::admitting;
    arbiter_.add_job(job.id, plan.user);
    arbiter_.on_admission({job.ticket, job.id, scene_.terms_of(plan), now(), TimePoint::max()});
  }
  join_if_due(job);
  if (job.state != Job::State::running) return;
  const auto is_done = [&](const Rank& rank) { return rank.step == plan.steps; };
  job.outcome.finished = std::ranges::all_of(job.ranks, is_done) && time >= plan.idles_until;
  if (job.outcome.finished || job.outcome.failure || job.outcome.had_no_context ||
      time >= plan.killed_at)
    return end(job);

  const bool paused = time >= plan.pauses_at && time < plan.resumes_at;
  for (Rank& rank : job.ranks) {
    for (; !rank.reclaims.empty() && !(paused && plan.deaf); rank.reclaims.pop_front()) {
      const action::Reclaim& reclaim = rank.reclaims.front();
      give_back(rank, reclaim.device, reclaim.bytes);
      arbiter_.on_reclaimed(rank.id, reclaim.device, now());
    }
    if (paused || rank.start || rank.request || is_done(rank)) continue;
    rank.signs.growing = time < rank.maps_until;
    if (rank.signs.growing) continue;
    if (plan.computes && !rank.waits()) rank.signs.cpu_time += tick;
    if (time < rank.busy_until) continue;
    if (!rank.has_context) make_contexts(job, rank);
    if (rank.has_context && attend_to_segment(job, rank)) advance(job, rank);
  }
}

void World::join_if_due(Job& job) {
  if (job.state != Job::State::launching || scene_.time < job.joins_at) return;
  job.state = Job::State::running;
  for (int i = 0; i < job.plan.ranks; ++i) {
    const std::vector<Bytes> nothing(scene_.sizes.size());
    const ClientId id{++last_id_};
    job.ranks.push_back(
        {.id = id, .held = nothing, .live = nothing, .start = start(job, id, /*launcher=*/false)});
  }
}

Ticket World::start(const Job& job, ClientId client, bool launcher) {
  const Ticket ticket{++last_id_};
  arbiter_.add_client(client, job.id);
  arbiter_.on_start({ticket, client, job.plan.devices, launcher, now()});
  return ticket;
}

void World::make_contexts(Job& job, Rank& rank) {
  for (const DeviceId device : job.plan.devices) {
    job.outcome.had_no_context |= scene_.held(device) + scene_.context > scene_.left(device);
  }
  if (job.outcome.had_no_context) return;
  rank.has_context = true;
  measure();
  for (const DeviceId device : job.plan.devices) arbiter_.on_context(rank.id, device, now());
}

void World::end(Job& job) {
  const DeviceId device = job.plan.devices[0];
  const Bytes lent = std::min(job.plan.floor, job.ranks[0].held[number(device)]);
  for (const Rank& rank : job.ranks) {
    close_segment(device, rank.id);
    arbiter_.remove_client(rank.id);
  }
  arbiter_.remove_client(job.launcher);
  arbiter_.remove_job(job.id);
  job.ranks.clear();
  job.state = Job::State::ended;
  job.outcome.ended_at = scene_.time;

  Job* borrower = job.plan.borrower ? &scene_.jobs.at(*job.plan.borrower) : nullptr;
  if (borrower == nullptr || borrower->ranks.empty() || borrower->plan.devices[0] != device) return;
  Rank& heir = borrower->ranks[0];
  heir.orphaned += lent;
  heir.live[number(device)] += lent;
  arbiter_.restore_held(heir.id, device, heir.held[number(device)] += lent);
  scene_.overdrawn = true;
}

// ---- A rank's steps

void World::advance(Job& job, Rank& rank) {
  const Plan& plan = job.plan;
  const int count = phases * static_cast<int>(plan.devices.size());
  if (rank.phase == count) return end_step(job, rank);
  if (rank.phase == 0 && !rank.step_top) {
    double share = std::uniform_real_distribution{plan.least_top, 1.0}(random_);
    if (rank.step == plan.evaluations && plan.starts_at_top) share = 1;
    if (rank.step < plan.evaluations) share = 0.2;
    rank.step_top = std::max(plan.floor, Bytes{uint64_t(share * double(plan.top.count()))});
  }
  const DeviceId device = plan.devices[rank.phase / phases];
  const Bytes live = plan.floor +
                     (rank.step_top - plan.floor) * (rank.phase % phases + 1) / phases +
                     (device == plan.devices[0] ? rank.orphaned : 0_B);
  if (const Bytes missing = live.beyond(rank.held[number(device)])) {
    // The block that the growth extends is set aside, so nothing is idle meanwhile.
    rank.live[number(device)] = rank.held[number(device)];
    rank.asked_at = scene_.time;
    return ask(rank, {.client = rank.id, .device = device, .bytes = missing});
  }
  rank.live[number(device)] = live;
  rank.high = std::max(rank.high, live);
  ++rank.phase;
  ++rank.signs.allocations;
  const Duration step = rank.step == plan.evaluations
                            ? plan.first_step_time.value_or(plan.step_time)
                            : plan.step_time;
  rank.busy_until = scene_.time + step * (1 + (&rank - job.ranks.data())) / (count + 1);
}

void World::ask(Rank& rank, Request request) {
  request.ticket = Ticket{++last_id_};
  arbiter_.on_request(rank.request.emplace(request), now());
}

void World::give_back(Rank& rank, DeviceId device, Bytes most) {
  const Bytes bytes = std::min(most, rank.held[number(device)] - rank.live[number(device)]);
  rank.held[number(device)] -= bytes;
  arbiter_.on_return(rank.id, device, bytes);
}

void World::end_step(Job& job, Rank& rank) {
  const Plan& plan = job.plan;
  const DeviceId first = plan.devices[0];
  for (const DeviceId device : plan.devices) rank.live[number(device)] = plan.floor;
  const Bytes floor = rank.live[number(first)] += rank.orphaned;
  ++rank.step;
  rank.phase = 0;
  rank.step_top = 0_B;
  // The library takes a step or two to be sure of a floor.
  const bool is_back = plan.finds_floor && rank.step > 2;
  if (is_back)
    rank.signs.returns = {rank.signs.returns.count + 1, now(), floor, rank.high,
                          plan.least_top < 1};
  const bool marks = plan.marks_steps && rank.step > plan.evaluations;
  if (!marks && !is_back) return;
  const bool yielded = std::exchange(rank.yield_wanted, false);
  if (yielded) {
    give_back(rank, first, max_size);
    rank.has_yielded = true;
    ++job.outcome.turns_handed_on;
    job.outcome.turns_lost -= int{arbiter_.turn_holders(first).contains(rank.id)};
  }
  if (marks) {
    arbiter_.on_step(rank.id, floor, rank.high, yielded, now());
  } else if (yielded) {
    arbiter_.on_yield(rank.id, floor, rank.high, now());
  }
}

// ---- Named segments

void World::add_cache(DeviceId device, Bytes size, uid_t user) {
  const JobId job{++last_id_};
  const ClientId account{++last_id_};
  scene_.caches[job] = {account, device, size};
  arbiter_.add_job(job, user);
  arbiter_.set_terms(job, {.named = true, .devices = std::vector<Allowance>(scene_.sizes.size())});
  arbiter_.add_client(account, job);
  arbiter_.restore_held(account, device, size);
  arbiter_.set_cached(job, now());
}

bool World::attend_to_segment(Job& job, Rank& rank) {
  using enum Rank::Opening;
  const Plan& plan = job.plan;
  if (!plan.segment || &rank != job.ranks.data() || rank.step < plan.opens_at_step ||
      rank.opening == open) {
    return true;
  }
  const DeviceId device = plan.devices[0];
  const auto [entry, is_new] = scene_.segments.try_emplace(device);
  ModelSegment& segment = entry->second;
  if (is_new) {
    segment = {JobId{++last_id_}, ClientId{++last_id_}, plan.user, 0_B, rank.id, {rank.id}};
    arbiter_.add_job(segment.job, plan.user);
    Terms terms{.priority = plan.priority, .wait = plan.wait, .named = true};
    terms.devices.assign(scene_.sizes.size(), {.user_limit = plan.allowance.user_limit});
    arbiter_.set_terms(segment.job, terms);
    arbiter_.add_client(segment.account, segment.job);
    rank.opening = filling;
  } else if (rank.opening != filling) {
    rank.opening = segment.held ? open : waiting;
    if (segment.held) segment.users.insert(rank.id);
  }
  if (rank.opening != filling || rank.step == plan.opens_at_step) return rank.opening != waiting;
  rank.asked_at = scene_.time;
  ask(rank, {.client = segment.account,
             .device = device,
             .bytes = plan.segment,
             .wait = true,
             .on_behalf_of = rank.id});
  return false;
}

void World::close_segment(DeviceId device, ClientId client) {
  const auto entry = scene_.segments.find(device);
  if (entry == scene_.segments.end()) return;
  ModelSegment& segment = entry->second;
  if (segment.users.erase(client) == 0 || !segment.users.empty()) return;
  arbiter_.remove_client(segment.account);
  arbiter_.remove_job(segment.job);
  scene_.segments.erase(entry);
}

Ties World::ties() const {
  Ties ties;
  for (const auto& [device, segment] : scene_.segments) {
    for (const ClientId user : segment.users) ties.users.emplace(segment.account, user);
    for (const Job& job : scene_.jobs) {
      if (job.ranks.empty() || job.plan.devices[0] != device || segment.held) continue;
      if (job.ranks[0].opening == Rank::Opening::waiting)
        ties.fillers.emplace(job.ranks[0].id, segment.filler);
    }
  }
  return ties;
}

// ---- Decisions

void World::settle() {
  measure();
  for (bool acted = true; acted;) {
    arbiter_.set_ties(ties());
    for (Job& job : scene_.jobs) {
      for (Rank& rank : job.ranks) {
        if (rank.start) continue;
        for (const DeviceId device : job.plan.devices) {
          rank.signs.idle = rank.held[number(device)] - rank.live[number(device)];
          arbiter_.on_signs(rank.id, device, rank.signs, now());
        }
      }
    }
    const std::vector<Action> actions = arbiter_.decide(now());
    just_ended_.clear();
    for (const Action& action : actions) {
      const auto* ended = std::get_if<action::TurnEnded>(&action);
      if (ended != nullptr) just_ended_.insert(ended->client);
    }
    for (const Action& action : actions) carry_out(action);
    acted = !actions.empty();
  }
  for (const DeviceId device : scene_.devices()) {
    most_turns_ = std::max(most_turns_, static_cast<int>(arbiter_.turn_holders(device).size()));
  }
}

void World::carry_out(const Action& action) {
  if (const auto* drop = std::get_if<action::Drop>(&action)) {
    arbiter_.remove_client(scene_.caches.at(drop->segment).account);
    arbiter_.remove_job(drop->segment);
    scene_.caches.erase(drop->segment);
  }
  const auto* admit = std::get_if<action::Admit>(&action);
  const auto* begin = std::get_if<action::Begin>(&action);
  for (Job& job : scene_.jobs) {
    if (admit != nullptr && admit->ticket == job.ticket) {
      arbiter_.set_terms(job.id, scene_.terms_of(job.plan));
      job.state = Job::State::launching;
      job.launcher = ClientId{++last_id_};
      job.ticket = start(job, job.launcher, /*launcher=*/true);
    }
    if (begin != nullptr && begin->ticket == job.ticket)
      job.joins_at = scene_.time + job.plan.loads_for;
    join_if_due(job);
    for (Rank& rank : job.ranks) {
      const auto answers = [&](const auto* answer) {
        return answer != nullptr && rank.request && answer->ticket == rank.request->ticket;
      };
      const auto is_for = [&](const auto* news) { return news && news->client == rank.id; };
      if (begin != nullptr && begin->ticket == rank.start) {
        rank.start.reset();
        rank.busy_until = scene_.time + job.plan.prepares_for;
        job.outcome.began_at = scene_.time;
      } else if (answers(std::get_if<action::Grant>(&action))) {
        on_grant(job, rank);
      } else if (answers(std::get_if<action::Full>(&action))) {
        EXPECT_FALSE(std::exchange(rank.request->wait, true));
        ask(rank, *rank.request);
      } else if (const auto* refuse = std::get_if<action::Refuse>(&action); answers(refuse)) {
        if (refuse->cause == Cause::deadlock) check_deadlock(scene_, job, *rank.request);
        job.outcome.failure = refuse->cause;
        rank.request.reset();
      } else if (const auto* reclaim = std::get_if<action::Reclaim>(&action); is_for(reclaim)) {
        rank.reclaims.push_back(*reclaim);
      } else if (const auto* yield = std::get_if<action::Yield>(&action); is_for(yield)) {
        rank.yield_wanted = yield->wanted;
        if (yield->wanted) job.outcome.spares.push_back(yield->spare);
      } else if (is_for(std::get_if<action::TurnEnded>(&action))) {
        ++job.outcome.turns_lost;
      }
    }
  }
}

void World::on_grant(Job& job, Rank& rank) {
  const Request request = *std::exchange(rank.request, std::nullopt);
  const size_t device = number(request.device);
  Outcome& outcome = job.outcome;
  if (scene_.time != rank.asked_at) {
    outcome.longest_wait = std::max(outcome.longest_wait, scene_.time - rank.asked_at);
    outcome.last_waited_at = scene_.time;
    if (rank.step > 3)
      outcome.most_held_in_queue = std::max(outcome.most_held_in_queue, rank.held[device]);
  }
  if (request.on_behalf_of) {
    scene_.segments.at(request.device).held = request.bytes;
    rank.opening = Rank::Opening::open;
    return;
  }
  if (std::exchange(rank.has_yielded, false)) rank.signs.handover_time += job.plan.handover_cost;
  rank.maps_until = scene_.time + job.plan.maps_for;
  // The chunks come with their block in them.
  rank.live[device] = rank.held[device] += request.bytes;
  if (job.plan.turns != Turns::none && job.held(request.device) > job.plan.allowance.guarantee) {
    EXPECT_TRUE(arbiter_.turn_holders(request.device).contains(rank.id) ||
                just_ended_.contains(rank.id))
        << "grew out of turn";
  }
}

}  // namespace vrampool::test
