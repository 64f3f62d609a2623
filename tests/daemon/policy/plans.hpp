// Jobs for histories, by hand and by chance.
#pragma once

#include <gtest/gtest.h>

#include "tests/daemon/policy/world.hpp"

namespace vrampool::test {

inline Plan trainer(Bytes floor, Bytes top, Turns turns = Turns::declared) {
  return {.floor = floor, .top = top, .allowance = {.peak = top}, .turns = turns};
}

inline std::vector<Outcome> run(Bytes size, const std::vector<Plan>& plans, Duration limit = 1h) {
  World world{{size}, 1};
  for (const Plan& plan : plans) world.add(plan);
  return world.run(limit);
}

inline long finished(const std::vector<Outcome>& outcomes) {
  return std::ranges::count(outcomes, true, &Outcome::finished);
}

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}
  int from(int least, int most) { return std::uniform_int_distribution{least, most}(random_); }
  bool one_in(int sides) { return from(1, sides) == 1; }
  Bytes mib(int least, int most) { return 1_MiB * from(least, most); }
  Duration seconds(int least, int most) { return 1s * from(least, most); }

 private:
  std::mt19937_64 random_;
};

inline Plan any_trainer(Dice& dice, int most_mib) {
  Plan plan = trainer(0_B, dice.mib(100, most_mib));
  plan.floor = plan.top * dice.from(5, 60) / 100;
  plan.least_top = 0.5;
  plan.steps = dice.from(3, 30);
  plan.step_time = 100ms * dice.from(2, 12);
  plan.starts_at = dice.one_in(2) ? 0s : dice.seconds(0, 20);
  plan.priority = dice.one_in(3) ? dice.from(-1, 1) : 0;
  plan.handover_cost = plan.steps % 3 * 100ms;
  return plan;
}

inline Plan any_job(Dice& dice, int devices) {
  Plan plan = any_trainer(dice, 1100);
  plan.turns = static_cast<Turns>(dice.from(0, 2));
  plan.devices = {DeviceId(dice.from(0, devices - 1))};
  if (dice.one_in(2)) {
    plan.turns = Turns::none;
    plan.ranks = dice.from(1, 2);
    plan.top = plan.top / plan.ranks;
    plan.floor = plan.floor / plan.ranks;
    const DeviceId other{static_cast<uint32_t>(dice.from(0, devices - 1))};
    if (other != plan.devices[0]) plan.devices.push_back(other);
  }
  if (dice.one_in(4)) plan.allowance.peak = plan.top / 2;
  if (plan.ranks == 1 && plan.devices.size() == 1 && dice.one_in(2)) {
    plan.turns = Turns::none;
    plan.courtesy = true;
    if (!dice.one_in(8)) plan.allowance.peak = 0_B;
  }
  if (dice.one_in(4)) plan.first_step_time = dice.seconds(2, 30);
  plan.computes = !dice.one_in(4);
  plan.finds_floor = !dice.one_in(4);
  if (dice.one_in(4)) {
    plan.segment = dice.mib(50, 600);
    plan.opens_at_step = dice.from(0, 1);
  }
  if (dice.one_in(8)) plan.borrower = dice.from(0, 1);
  if (dice.one_in(5)) plan.allowance.guarantee = dice.mib(50, 500);
  if (dice.one_in(6)) plan.allowance.limit = dice.mib(500, 900);
  plan.user = dice.from(0, 2);
  if (plan.user == 2) plan.allowance.user_limit = 800_MiB;
  plan.marks_steps = !dice.one_in(5);
  plan.wait = dice.seconds(0, 20);
  if (dice.one_in(4)) {
    plan.pauses_at = plan.starts_at + dice.seconds(0, 6);
    plan.resumes_at = plan.pauses_at + dice.seconds(1, 15);
    plan.deaf = dice.one_in(2);
  }
  if (dice.one_in(8)) plan.killed_at = plan.starts_at + dice.seconds(1, 10);
  return plan;
}

inline void add_any_surroundings(World& world, Dice& dice, int devices) {
  if (dice.one_in(3)) {
    const Duration from = dice.seconds(0, 15);
    world.add_outsider(
        {dice.mib(50, 700), from, from + dice.seconds(1, 30), DeviceId(dice.from(0, devices - 1))});
  }
  if (dice.one_in(4)) {
    const Duration from = dice.seconds(0, 15);
    world.add_reload({dice.mib(300, 900), from, from + dice.seconds(1, 10)});
  }
}

// A job that gives no option.
inline Plan bare(Plan plan) {
  plan.turns = Turns::none;
  plan.allowance.peak = 0_B;
  plan.courtesy = true;
  return plan;
}
inline Plan bare(Bytes floor, Bytes top) { return bare(trainer(floor, top)); }

inline Plan with_any_start(Plan plan, Dice& dice) {
  plan.loads_for = 500ms * dice.from(0, 10);
  plan.prepares_for = 100ms * dice.from(0, 10);
  return plan;
}

// Runs `history` for each seed below `count`, or below VRAMPOOL_TEST_SEEDS.
inline void for_seeds(uint64_t count, const std::function<void(uint64_t, Dice&)>& history) {
  if (const char* more = std::getenv("VRAMPOOL_TEST_SEEDS")) count = std::stoull(more);
  for (uint64_t seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Dice dice{seed};
    history(seed, dice);
  }
}

}  // namespace vrampool::test
