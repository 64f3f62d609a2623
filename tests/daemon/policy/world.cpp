#include "tests/daemon/policy/world.hpp"

#include <gtest/gtest.h>

namespace vrampool::test {
namespace {

constexpr Duration tick = 50ms;
// A step climbs to its top in this many allocations.
constexpr int phases = 3;

}  // namespace

World::World(std::vector<Bytes> sizes, uint64_t seed, Bytes context, Bytes headroom)
    : sizes_(std::move(sizes)),
      context_(context),
      headroom_(headroom),
      arbiter_(sizes_),
      random_(seed) {}

void World::add(const Plan& plan) { jobs_.push_back({.plan = plan}); }

std::vector<Outcome> World::run(Duration limit) {
  const auto is_over = [](const Job& job) { return job.state == Job::State::ended; };
  for (; time_ < limit && !std::ranges::all_of(jobs_, is_over) && !testing::Test::HasFailure();
       time_ += tick) {
    const size_t first = random_();
    for (size_t i = 0; i < jobs_.size(); ++i) advance(jobs_[(first % 1024 + i) % jobs_.size()]);
    settle();
    check_books();
    check_waiters();
  }
  std::vector<Outcome> outcomes;
  outcomes.reserve(jobs_.size());
  for (const Job& job : jobs_) outcomes.push_back(job.outcome);
  return outcomes;
}

Terms World::terms_of(const Plan& plan) const {
  Terms terms{.priority = plan.priority, .wait = plan.wait, .turns = plan.turns};
  terms.devices.assign(sizes_.size(), plan.allowance);
  for (const DeviceId device : device_ids(sizes_.size())) {
    if (std::ranges::count(plan.devices, device) == 0)
      terms.devices[number(device)].guarantee = 0_B;
  }
  return terms;
}

void World::advance(Job& job) {
  const Plan& plan = job.plan;
  if (job.state == Job::State::unborn && time_ >= plan.starts_at) {
    job.id = JobId{++last_id_};
    job.ticket = Ticket{++last_id_};
    job.state = Job::State::admitting;
    arbiter_.add_job(job.id, plan.user);
    arbiter_.on_admission({job.ticket, job.id, terms_of(plan), now(), TimePoint::max()});
  }
  join_if_due(job);
  if (job.state != Job::State::running) return;
  const auto is_done = [&](const Rank& rank) { return rank.step == plan.steps; };
  job.outcome.finished = std::ranges::all_of(job.ranks, is_done);
  if (job.outcome.finished || job.outcome.failure || job.outcome.had_no_context ||
      time_ >= plan.killed_at)
    return end(job);

  const bool paused = time_ >= plan.pauses_at && time_ < plan.resumes_at;
  for (Rank& rank : job.ranks) {
    for (; !rank.reclaims.empty() && !(paused && plan.deaf); rank.reclaims.pop_front()) {
      const action::Reclaim& reclaim = rank.reclaims.front();
      give_back(rank, reclaim.device, reclaim.bytes);
      arbiter_.on_reclaimed(rank.id, reclaim.device, now());
    }
    if (paused || rank.start || rank.request || is_done(rank) || time_ < rank.busy_until) continue;
    if (!rank.has_context) make_contexts(job, rank);
    if (rank.has_context) advance(job, rank);
  }
}

void World::join_if_due(Job& job) {
  if (job.state != Job::State::launching || time_ < job.joins_at) return;
  job.state = Job::State::running;
  for (int i = 0; i < job.plan.ranks; ++i) {
    const std::vector<Bytes> nothing(sizes_.size());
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
    job.outcome.had_no_context |= arbiter_.ledger().device(device).held + context_ > left(device);
  }
  if (job.outcome.had_no_context) return;
  rank.has_context = true;
  measure();
  for (const DeviceId device : job.plan.devices) arbiter_.on_context(rank.id, device, now());
}

Bytes World::left(DeviceId device) const {
  Bytes left = sizes_[number(device)] + headroom_;
  for (const Job& job : jobs_) {
    if (std::ranges::count(job.plan.devices, device) == 0) continue;
    left -= context_ * std::ranges::count(job.ranks, true, &Rank::has_context);
  }
  return left;
}

void World::measure() {
  for (const DeviceId device : device_ids(sizes_.size())) {
    const Bytes size = sizes_[number(device)];
    const Card card{.left = left(device),
                    .headroom = headroom_,
                    .outside = size + headroom_ - left(device),
                    .context = context_,
                    .spare = context_};
    arbiter_.set_capacity(device, size, card.usable());
    arbiter_.set_card(device, card);
  }
}

void World::advance(Job& job, Rank& rank) {
  const Plan& plan = job.plan;
  const int count = phases * static_cast<int>(plan.devices.size());
  if (rank.phase == count) return end_step(job, rank);
  if (rank.phase == 0 && !rank.step_top) {
    // The first step is the largest, as in a trainer that checks its longest batch first.
    const double share =
        rank.step == 0 ? 1 : std::uniform_real_distribution{plan.least_top, 1.0}(random_);
    rank.step_top = std::max(plan.floor, Bytes{uint64_t(share * double(plan.top.count()))});
  }
  const DeviceId device = plan.devices[rank.phase / phases];
  const Bytes live = plan.floor + (rank.step_top - plan.floor) * (rank.phase % phases + 1) / phases;
  if (const Bytes missing = live.beyond(rank.held[number(device)])) {
    // The block that the growth extends is set aside, so nothing is idle meanwhile.
    rank.live[number(device)] = rank.held[number(device)];
    rank.asked_at = time_;
    return ask(rank, device, missing, /*wait=*/false);
  }
  rank.live[number(device)] = live;
  rank.high = std::max(rank.high, live);
  ++rank.phase;
  rank.busy_until = time_ + plan.step_time / (count + 1);
}

void World::ask(Rank& rank, DeviceId device, Bytes bytes, bool wait) {
  rank.request = {Ticket{++last_id_}, rank.id, device, bytes, wait};
  arbiter_.on_request(*rank.request, now());
}

void World::give_back(Rank& rank, DeviceId device, Bytes most) {
  const Bytes bytes = std::min(most, rank.held[number(device)] - rank.live[number(device)]);
  rank.held[number(device)] -= bytes;
  arbiter_.on_return(rank.id, device, bytes);
}

void World::end_step(Job& job, Rank& rank) {
  for (const DeviceId device : job.plan.devices) rank.live[number(device)] = job.plan.floor;
  ++rank.step;
  rank.phase = 0;
  rank.step_top = 0_B;
  if (!job.plan.marks_steps) return;
  const bool yielded = std::exchange(rank.yield_wanted, false);
  if (yielded) {
    give_back(rank, job.plan.devices[0], max_size);
    job.outcome.turns_lost -= int{arbiter_.turn_holders(job.plan.devices[0]).contains(rank.id)};
  }
  arbiter_.on_step(rank.id, job.plan.floor, rank.high, yielded, now());
}

void World::end(Job& job) {
  for (const Rank& rank : job.ranks) arbiter_.remove_client(rank.id);
  arbiter_.remove_client(job.launcher);
  arbiter_.remove_job(job.id);
  job.ranks.clear();
  job.state = Job::State::ended;
  job.outcome.ended_at = time_;
}

void World::settle() {
  measure();
  for (bool acted = true; acted;) {
    for (const Job& job : jobs_) {
      for (const Rank& rank : job.ranks) {
        for (const DeviceId device : job.plan.devices) {
          arbiter_.on_idle(rank.id, device, rank.held[number(device)] - rank.live[number(device)]);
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
}

void World::carry_out(const Action& action) {
  const auto* admit = std::get_if<action::Admit>(&action);
  const auto* begin = std::get_if<action::Begin>(&action);
  for (Job& job : jobs_) {
    if (admit != nullptr && admit->ticket == job.ticket) {
      arbiter_.set_terms(job.id, terms_of(job.plan));
      job.state = Job::State::launching;
      job.launcher = ClientId{++last_id_};
      job.ticket = start(job, job.launcher, /*launcher=*/true);
    }
    if (begin != nullptr && begin->ticket == job.ticket) job.joins_at = time_ + job.plan.loads_for;
    join_if_due(job);
    for (Rank& rank : job.ranks) {
      const auto answers = [&](const auto* answer) {
        return answer != nullptr && rank.request && answer->ticket == rank.request->ticket;
      };
      const auto is_for = [&](const auto* news) { return news && news->client == rank.id; };
      if (begin != nullptr && begin->ticket == rank.start) {
        rank.start.reset();
        rank.busy_until = time_ + job.plan.prepares_for;
        job.outcome.began_at = time_;
      } else if (answers(std::get_if<action::Grant>(&action))) {
        on_grant(job, rank);
      } else if (answers(std::get_if<action::Full>(&action))) {
        EXPECT_FALSE(rank.request->wait);
        ask(rank, rank.request->device, rank.request->bytes, /*wait=*/true);
      } else if (const auto* refuse = std::get_if<action::Refuse>(&action); answers(refuse)) {
        job.outcome.failure = refuse->cause;
        rank.request.reset();
      } else if (const auto* reclaim = std::get_if<action::Reclaim>(&action); is_for(reclaim)) {
        rank.reclaims.push_back(*reclaim);
      } else if (const auto* yield = std::get_if<action::Yield>(&action); is_for(yield)) {
        rank.yield_wanted = yield->wanted;
      } else if (is_for(std::get_if<action::TurnEnded>(&action))) {
        ++job.outcome.turns_lost;
      }
    }
  }
}

void World::on_grant(Job& job, Rank& rank) {
  const Request request = *std::exchange(rank.request, std::nullopt);
  // The chunks come with their block in them.
  rank.live[number(request.device)] = rank.held[number(request.device)] += request.bytes;
  job.outcome.longest_wait = std::max(job.outcome.longest_wait, time_ - rank.asked_at);
  if (job.plan.turns != Turns::none && held(job, request.device) > job.plan.allowance.guarantee) {
    EXPECT_TRUE(arbiter_.turn_holders(request.device).contains(rank.id) ||
                just_ended_.contains(rank.id))
        << "grew out of turn";
  }
}

Bytes World::held(const Job& job, DeviceId device) const {
  Bytes sum;
  for (const Rank& rank : job.ranks) sum += rank.held[number(device)];
  return sum;
}

void World::check_books() {
  const Ledger& ledger = arbiter_.ledger();
  for (const DeviceId device : device_ids(sizes_.size())) {
    Bytes all;
    Bytes charged;
    std::map<uid_t, Bytes> by_user;
    for (const Job& job : jobs_) {
      if (job.state != Job::State::running && job.state != Job::State::launching) continue;
      const Bytes own = held(job, device);
      const Allowance allowance = terms_of(job.plan).devices[number(device)];
      all += own;
      charged += std::max({own, allowance.guarantee, ledger.job_on(job.id, device).claim});
      ASSERT_LE(own.count(), allowance.limit.count());
      ASSERT_LE((by_user[job.plan.user] += std::max(own, allowance.guarantee)).count(),
                allowance.user_limit.count());
    }
    ASSERT_EQ(ledger.device(device).held.count(), all.count());
    ASSERT_EQ(ledger.device(device).charged.count(), charged.count());
    ASSERT_LE(charged.count(), sizes_[number(device)].count());
    ASSERT_LE(all.count(), left(device).count());
    Bytes expected;
    for (const Job& job : jobs_) {
      if (std::ranges::count(job.plan.devices, device) == 0) continue;
      expected += context_ * (job.state == Job::State::launching
                                  ? 1
                                  : std::ranges::count(job.ranks, false, &Rank::has_context));
    }
    ASSERT_LE(arbiter_.kept(device).count(), expected.count()) << "room is kept for nobody";
    most_turns_ = std::max(most_turns_, static_cast<int>(arbiter_.turn_holders(device).size()));
  }
}

void World::check_waiters() {
  bool any_waits = false;
  bool any_can_move = false;
  for (const Job& job : jobs_) {
    bool waits = false;
    bool has_idle = false;
    for (const Rank& rank : job.ranks) {
      has_idle |= rank.held != rank.live;
      if (!rank.request) continue;
      waits = true;
      const Request& request = *rank.request;
      // Contexts can take the memory behind a guarantee, like all else outside the pool.
      if (arbiter_.ledger().device(request.device).held + request.bytes >
          left(request.device).beyond(headroom_))
        continue;
      ASSERT_GT((held(job, request.device) + request.bytes).count(),
                job.plan.allowance.guarantee.count())
          << "waits within its guarantee";
    }
    any_waits |= waits;
    any_can_move |= job.state == Job::State::launching;
    any_can_move |= job.state == Job::State::running && (!waits || has_idle);
  }
  for (const DeviceId device : device_ids(sizes_.size())) any_can_move |= !!arbiter_.kept(device);
  ASSERT_TRUE(!any_waits || any_can_move) << "a deadlock went unseen";

  for (const DeviceId device : device_ids(sizes_.size())) {
    for (const Waiter& waiter : arbiter_.waiters(device)) {
      if (waiter.for_turn) continue;
      ASSERT_LE(now() - waiter.since,
                arbiter_.ledger().job(waiter.job).terms.wait + reclaim_patience);
    }
  }
}

}  // namespace vrampool::test
