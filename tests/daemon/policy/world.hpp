// Model trainers around a real Arbiter, on a model clock. The oracle checks every tick.
#pragma once

#include <random>

#include "tests/daemon/policy/scene.hpp"

namespace vrampool::test {

class World {
 public:
  // Each rank makes a `context` on each of its devices, which have `headroom` beyond their sizes.
  World(std::vector<Bytes> sizes, uint64_t seed, Bytes context = {}, Bytes headroom = {});

  void add(const Plan& plan) { scene_.jobs.push_back({.plan = plan}); }
  void add_outsider(const Outsider& outsider) { scene_.outsiders.emplace_back(outsider, 0_B); }
  void add_reload(const Reload& reload) { scene_.reloads.push_back(reload); }
  void add_cache(DeviceId device, Bytes size, uid_t user);
  // Until every job has ended, a check has failed or `limit` has passed.
  std::vector<Outcome> run(Duration limit);
  int most_turns_at_once() const { return most_turns_; }

 private:
  using Job = ModelJob;

  TimePoint now() const { return scene_.now(); }
  void change_surroundings();
  void measure();

  void advance(Job& job);
  void join_if_due(Job& job);
  Ticket start(const Job& job, ClientId client, bool launcher);
  void make_contexts(Job& job, Rank& rank);
  void end(Job& job);

  void advance(Job& job, Rank& rank);
  void ask(Rank& rank, Request request);
  void give_back(Rank& rank, DeviceId device, Bytes most);
  void end_step(Job& job, Rank& rank);

  // False while the rank cannot go on with its steps.
  bool attend_to_segment(Job& job, Rank& rank);
  void close_segment(DeviceId device, ClientId client);
  Ties ties() const;

  void settle();
  void carry_out(const Action& action);
  void on_grant(Job& job, Rank& rank);

  Scene scene_;
  Arbiter arbiter_;
  std::mt19937_64 random_;
  uint64_t last_id_ = 0;
  // One decision may grant a request and then end that client's turn.
  std::set<ClientId> just_ended_;
  int most_turns_ = 0;
};

}  // namespace vrampool::test
