// Model trainers around a real Arbiter, on a model clock. Every decision is checked against books
// that the world keeps for itself.
#pragma once

#include <deque>
#include <random>

#include "daemon/policy/arbiter.hpp"

namespace vrampool::test {

// What a model job is like. Each of its ranks runs on every one of `devices` in turn.
struct Plan {
  Bytes floor;  // live between steps
  Bytes top;    // live within one, at most
  // A step's top lies between this share of `top` and all of it.
  double least_top = 1;
  int steps = 30;
  Duration step_time = 200ms;
  bool marks_steps = true;
  int ranks = 1;
  std::vector<DeviceId> devices{DeviceId{0}};
  Duration starts_at{};
  // From its launcher's start to its ranks' joining, and from theirs to their contexts.
  Duration loads_for{};
  Duration prepares_for{};
  // It neither runs nor answers in between. With `deaf` false, it still answers reclaims.
  Duration pauses_at = Duration::max();
  Duration resumes_at = Duration::max();
  bool deaf = true;
  Duration killed_at = Duration::max();

  uid_t user = 0;
  Allowance allowance;
  int priority = 0;
  Duration wait = 60s;
  Turns turns = Turns::none;
};

struct Outcome {
  bool finished = false;
  std::optional<Cause> failure;
  bool had_no_context = false;
  Duration began_at{};  // when its last rank was let in
  Duration ended_at{};
  Duration longest_wait{};  // for memory or a turn
  int turns_lost = 0;       // ended by the daemon
};

class World {
 public:
  // Each rank makes a `context` on each of its devices, which have `headroom` beyond their sizes.
  World(std::vector<Bytes> sizes, uint64_t seed, Bytes context = {}, Bytes headroom = {});

  void add(const Plan& plan);
  // Until every job has ended, a check has failed or `limit` has passed.
  std::vector<Outcome> run(Duration limit);
  int most_turns_at_once() const { return most_turns_; }

 private:
  struct Rank {
    ClientId id{};
    std::vector<Bytes> held, live;
    std::optional<Ticket> start;
    bool has_context = false;
    int step = 0;
    int phase = 0;
    Bytes step_top;
    Bytes high;
    Duration busy_until{};
    std::optional<Request> request;
    Duration asked_at{};
    bool yield_wanted = false;
    std::deque<action::Reclaim> reclaims;
  };
  struct Job {
    Plan plan;
    JobId id{};
    enum class State : uint8_t {
      unborn,
      admitting,
      launching,
      running,
      ended
    } state = State::unborn;
    // Its admission's, and then its launcher's start's.
    Ticket ticket{};
    ClientId launcher{};
    Duration joins_at = Duration::max();
    std::vector<Rank> ranks;
    Outcome outcome;
  };

  TimePoint now() const { return TimePoint{} + 1h + time_; }
  Terms terms_of(const Plan& plan) const;
  void advance(Job& job);
  void advance(Job& job, Rank& rank);
  void join_if_due(Job& job);
  Ticket start(const Job& job, ClientId client, bool launcher);
  void make_contexts(Job& job, Rank& rank);
  Bytes left(DeviceId device) const;
  void measure();
  void ask(Rank& rank, DeviceId device, Bytes bytes, bool wait);
  void give_back(Rank& rank, DeviceId device, Bytes most);
  void end_step(Job& job, Rank& rank);
  void end(Job& job);
  void settle();
  void carry_out(const Action& action);
  void on_grant(Job& job, Rank& rank);
  Bytes held(const Job& job, DeviceId device) const;
  void check_books();
  void check_waiters();

  const std::vector<Bytes> sizes_;
  const Bytes context_;
  const Bytes headroom_;
  Arbiter arbiter_;
  std::mt19937_64 random_;
  std::deque<Job> jobs_;
  Duration time_{};
  uint64_t last_id_ = 0;
  // One decision may grant a request and then end that client's turn.
  std::set<ClientId> just_ended_;
  int most_turns_ = 0;
};

}  // namespace vrampool::test
