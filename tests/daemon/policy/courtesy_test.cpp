// Histories of jobs that give no option, and take turns when their GPU is tight.
#include "tests/daemon/policy/plans.hpp"

namespace vrampool::test {
namespace {

// A peak can take this much of a pool of 1000 MiB, beside jobs that have grown to a quarter of it.
constexpr int most_mib = 750;

// Their floors and any one peak fit together.
std::vector<Plan> any_that_fit(Dice& dice) {
  std::vector<Plan> plans(dice.from(2, 6));
  for (Plan& plan : plans) {
    plan = bare(any_trainer(dice, most_mib));
    plan.floor = std::min(plan.floor, dice.mib(5, 250 / static_cast<int>(plans.size())));
    plan.marks_steps = !dice.one_in(3);
    plan.user = dice.from(0, 1);
    if (dice.one_in(4)) plan.first_step_time = dice.seconds(2, 8);
  }
  return plans;
}

TEST(Courtesy, JobsThatFitOneAtATimeAllFinish) {
  long without = 0;
  for_seeds(100, [&](uint64_t seed, Dice& dice) {
    World polite{{1000_MiB}, seed};
    World rude{{1000_MiB}, seed};
    std::vector<Plan> plans = any_that_fit(dice);
    for (Plan plan : plans) {
      polite.add(plan);
      plan.courtesy = false;
      rude.add(plan);
    }
    EXPECT_EQ(finished(polite.run(1h)), plans.size());
    without += std::ssize(plans) - finished(rude.run(1h));
  });
  EXPECT_GT(without, 30) << "they must not be jobs that finish anyway";
}

// No rule is sure here, short of never running two jobs at once.
TEST(Courtesy, SoDoNearlyAllWhoseFirstStepsAreNoGuideToTheirPeaks) {
  int histories = 0;
  int with_a_failure = 0;
  for_seeds(150, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed};
    const std::vector<Plan> plans = any_that_fit(dice);
    for (Plan plan : plans) {
      plan.least_top = 0.25;
      plan.starts_at_top = false;
      plan.steps += 10;
      if (seed % 2 != 0) {
        plan.starts_at = 0s;
        plan.top = 650_MiB;
        plan.step_time = seed % 4 == 1 ? 200ms : 2s;
      }
      world.add(plan);
    }
    ++histories;
    with_a_failure += int{finished(world.run(1h)) != std::ssize(plans)};
  });
  EXPECT_LE(with_a_failure, histories / 200);
}

TEST(Courtesy, TheyAlsoDoBesideJobsThatAskedForTurns) {
  for_seeds(100, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed};
    std::vector<Plan> plans = any_that_fit(dice);
    for (Plan plan : plans) {
      plan.turns = static_cast<Turns>(dice.from(0, 2));
      plan.courtesy = plan.turns == Turns::none;
      if (plan.turns == Turns::declared) plan.allowance.peak = plan.top;
      world.add(plan);
    }
    EXPECT_EQ(finished(world.run(1h)), plans.size());
  });
}

TEST(Courtesy, CopiesOfAJobAllFinishThoughTheirFloorsOrContextsDoNotFit) {
  for_seeds(60, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed, dice.one_in(2) ? 150_MiB : 0_B, 20_MiB};
    Plan plan = bare(any_trainer(dice, 550));
    plan.wait = 10min;
    const int jobs = dice.from(2, 8);
    for (int job = 0; job < jobs; ++job) world.add(with_any_start(plan, dice));
    EXPECT_EQ(finished(world.run(1h)), jobs);
  });
}

TEST(Courtesy, ALargerJobThatComesLaterMakesNoContextWhereItWouldNotFit) {
  World world{{3072_MiB}, 1, 560_MiB, 64_MiB};
  world.add(bare(100_MiB, 1600_MiB));
  Plan larger = bare(100_MiB, 1900_MiB);
  larger.starts_at = 3s;
  world.add(larger);
  EXPECT_EQ(finished(world.run(1h)), 2);
}

TEST(Courtesy, JobsThatTogetherUseUnderAQuarterNeverWait) {
  for_seeds(60, [&](uint64_t seed, Dice& dice) {
    World world{{4000_MiB}, seed};
    const int jobs = dice.from(2, 9);
    for (int job = 0; job < jobs; ++job) world.add(bare(any_trainer(dice, 1000 / jobs)));
    for (const Outcome& outcome : world.run(1h)) EXPECT_EQ(outcome.longest_wait, 0s);
  });
}

TEST(Courtesy, JobsThatFitSideBySideNoLongerWaitOnceTheirPeaksAreKnown) {
  for_seeds(40, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed};
    const int jobs = dice.from(2, 5);
    for (int job = 0; job < jobs; ++job) {
      Plan plan = bare(dice.mib(10, 80), 1000_MiB / jobs - dice.mib(0, 50));
      plan.marks_steps = dice.one_in(2);
      plan.steps = 400;
      world.add(plan);
    }
    for (const Outcome& outcome : world.run(1h)) {
      EXPECT_TRUE(outcome.finished);
      EXPECT_LT(outcome.last_waited_at, 30s);
    }
  });
}

TEST(Courtesy, AJobThatIsDoingNothingGivesItsIdleChunksAtOnce) {
  for (const int steps : {1, 20}) {
    Plan idler = bare(100_MiB, 900_MiB);
    idler.steps = steps;
    idler.idles_until = 1min;
    Plan other = bare(100_MiB, 900_MiB);
    other.starts_at = idler.step_time * steps + 400ms;
    const auto outcomes = run(1000_MiB, {idler, other});
    EXPECT_EQ(finished(outcomes), 2);
    // A reclaim is answered a tick later.
    EXPECT_LE(outcomes[1].longest_wait, 50ms) << steps;
  }
}

TEST(Courtesy, AJobWhoseWaitRunsOutInTheQueueTakesFreeMemory) {
  Plan slow = bare(100_MiB, 600_MiB);
  slow.first_step_time = 40s;
  Plan hasty = bare(50_MiB, 300_MiB);
  hasty.starts_at = 1s;
  hasty.wait = 3s;
  const auto outcomes = run(1000_MiB, {slow, hasty});
  EXPECT_EQ(finished(outcomes), 2);
  EXPECT_EQ(outcomes[1].longest_wait, 3s);
  EXPECT_LT(outcomes[1].ended_at, 20s);
}

TEST(Courtesy, AJobThatHasQueuedBehindAClaimOfEverythingStillHasItsWaitForMemory) {
  Plan slow = trainer(100_MiB, 600_MiB, Turns::learned);
  slow.allowance.peak = 0_B;
  slow.first_step_time = 5min;
  Plan other = bare(50_MiB, 300_MiB);
  other.starts_at = 1s;
  EXPECT_EQ(finished(run(1000_MiB, {slow, other})), 2);
}

TEST(Courtesy, ItsClaimsKeepNothingFromAJobThatTakesNoTurnsNorFromAGuarantee) {
  Plan plain = trainer(50_MiB, 300_MiB, Turns::none);
  plain.starts_at = 1500ms;
  plain.wait = 0s;
  Plan guarded = plain;
  guarded.allowance.guarantee = 300_MiB;
  for (const Plan& other : {plain, guarded}) {
    // It claims half as much again.
    const auto outcomes = run(1000_MiB, {bare(100_MiB, 650_MiB), other});
    EXPECT_EQ(finished(outcomes), 2);
    EXPECT_EQ(outcomes[1].began_at, other.starts_at);
    EXPECT_EQ(outcomes[1].longest_wait, 0s);
  }
}

TEST(Courtesy, ASmallJobKeepsRunningWhileLargeOnesTakeTurns) {
  Plan large = bare(100_MiB, 700_MiB);
  Plan small = bare(20_MiB, 100_MiB);
  large.steps = small.steps = 300;
  const auto outcomes = run(1000_MiB, {large, large, small});
  EXPECT_EQ(finished(outcomes), 3);
  EXPECT_LT(outcomes[2].last_waited_at, 20s);
}

TEST(Courtesy, ANewcomerIsNotPassedForEverByTwoJobsOfHigherPriority) {
  Plan urgent = bare(10_MiB, 950_MiB);
  urgent.priority = 1;
  urgent.steps = 300;
  Plan newcomer = bare(10_MiB, 500_MiB);
  newcomer.starts_at = 10s;
  const auto outcomes = run(1000_MiB, {urgent, urgent, newcomer});
  EXPECT_EQ(finished(outcomes), 3);
  EXPECT_LT(outcomes[2].longest_wait, 20s);
}

TEST(Courtesy, TurnsGetShorterBeforeAnyWaitRunsOut) {
  Plan plan = bare(10_MiB, 700_MiB);
  plan.wait = 20s;
  const auto outcomes = run(1000_MiB, std::vector<Plan>(16, plan));
  EXPECT_EQ(finished(outcomes), 16);
  for (const Outcome& outcome : outcomes) EXPECT_LT(outcome.longest_wait, plan.wait);
}

TEST(Turns, AJobThatMarksNoStepsQueuesAtItsFloor) {
  for (Plan plan : {bare(100_MiB, 700_MiB), trainer(100_MiB, 700_MiB)}) {
    plan.marks_steps = false;
    plan.steps = 100;
    for (const Outcome& outcome : run(1000_MiB, {plan, plan})) {
      EXPECT_TRUE(outcome.finished);
      EXPECT_EQ(outcome.most_held_in_queue, plan.floor);
    }
  }
}

}  // namespace
}  // namespace vrampool::test
