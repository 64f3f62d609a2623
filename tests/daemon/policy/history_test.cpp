// Whole histories of jobs, seeded and by hand.
#include <gtest/gtest.h>

#include "tests/daemon/policy/plans.hpp"

namespace vrampool::test {
namespace {

TEST(Histories, AnyMixOfJobsKeepsTheInvariantsAndEnds) {
  long failures = 0;
  long successes = 0;
  for_seeds(150, [&](uint64_t seed, Dice& dice) {
    const int devices = dice.from(1, 3);
    World world{std::vector<Bytes>(devices, 1000_MiB), seed};
    for (int job = dice.from(2, 8); job > 0; --job) world.add(any_job(dice, devices));
    add_any_surroundings(world, dice, devices);
    for (const Outcome& outcome : world.run(1h)) {
      EXPECT_GT(outcome.ended_at, 0s) << "a job never ended";
      failures += outcome.failure.has_value();
      successes += outcome.finished;
    }
  });
  // The histories must be hard enough to reach both ends.
  EXPECT_GT(failures, 50);
  EXPECT_GT(successes, 200);
}

TEST(Histories, JobsThatDeclareTheirTruePeaksAllFinishHoweverManyTheyAre) {
  for_seeds(100, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed};
    const int jobs = dice.from(2, 10);
    for (int job = 0; job < jobs; ++job) {
      Plan plan = any_trainer(dice, 1000);
      plan.marks_steps = !dice.one_in(6);
      plan.finds_floor = dice.one_in(2);
      world.add(plan);
    }
    EXPECT_EQ(finished(world.run(1h)), jobs);
  });
}

TEST(Histories, AJobWithinItsGuaranteeNeverWaitsWhateverTheOthersDo) {
  for_seeds(40, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed};
    Plan guarded = trainer(50_MiB, 400_MiB, Turns::none);
    guarded.allowance.guarantee = guarded.top;
    guarded.priority = -5;
    guarded.starts_at = dice.seconds(0, 10);
    world.add(guarded);
    for (int job = dice.from(2, 6); job > 0; --job) {
      Plan other = any_job(dice, 1);
      other.borrower.reset();
      world.add(other);
    }
    const Outcome outcome = world.run(1h)[0];
    EXPECT_TRUE(outcome.finished);
    EXPECT_EQ(outcome.longest_wait, 0s);
  });
}

// ---- With contexts

constexpr Bytes context = 100_MiB;
constexpr Bytes headroom = 20_MiB;
constexpr uint64_t seeds = 40;

TEST(Contexts, AnyMixOfJobsKeepsTheInvariantsAndEnds) {
  long successes = 0;
  for_seeds(seeds, [&](uint64_t seed, Dice& dice) {
    const int devices = dice.from(1, 3);
    World world{std::vector<Bytes>(devices, 1200_MiB), seed, context, headroom};
    for (int job = dice.from(2, 8); job > 0; --job) {
      world.add(with_any_start(any_job(dice, devices), dice));
    }
    add_any_surroundings(world, dice, devices);
    for (const Outcome& outcome : world.run(1h)) {
      EXPECT_GT(outcome.ended_at, 0s) << "a job never ended";
      successes += outcome.finished;
    }
  });
  EXPECT_GT(successes, seeds);
}

TEST(Contexts, JobsThatDeclareTheirTruePeaksAllFinishHoweverManyTheyAre) {
  for_seeds(seeds, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed, context, headroom};
    const int jobs = dice.from(2, 12);
    for (int job = 0; job < jobs; ++job) world.add(with_any_start(any_trainer(dice, 900), dice));
    EXPECT_EQ(finished(world.run(1h)), jobs);
  });
}

TEST(Contexts, CopiesOfAJobThatLearnsItsPeakAllFinishHoweverManyTheyAre) {
  for_seeds(seeds, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed, context, headroom};
    Plan plan = any_trainer(dice, 900);
    plan.turns = Turns::learned;
    plan.allowance.peak = 0_B;
    const int jobs = dice.from(2, 12);
    for (int job = 0; job < jobs; ++job) world.add(with_any_start(plan, dice));
    EXPECT_EQ(finished(world.run(1h)), jobs);
  });
}

TEST(Contexts, AJobThatIsLetInBeforeItsWaitIsOverGetsItsContextWhateverTheOthersDo) {
  long let_in = 0;
  for_seeds(seeds, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed, context, headroom};
    std::vector<Plan> plans(dice.from(2, 8));
    for (Plan& plan : plans) {
      plan = with_any_start(any_trainer(dice, 900), dice);
      plan.turns = static_cast<Turns>(dice.from(0, 2));
      world.add(plan);
    }
    const auto outcomes = world.run(1h);
    for (size_t job = 0; job < plans.size(); ++job) {
      if (outcomes[job].began_at >= plans[job].starts_at + plans[job].wait) continue;
      EXPECT_FALSE(outcomes[job].had_no_context) << "job " << job;
      ++let_in;
    }
  });
  EXPECT_GT(let_in, seeds);
}

TEST(Contexts, RoomForOnesThatNeverComeFailsNobody) {
  for_seeds(seeds, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed, context, headroom};
    Plan worker = trainer(100_MiB, 1000_MiB - context, static_cast<Turns>(dice.from(0, 2)));
    worker.wait = dice.seconds(0, 40);
    world.add(worker);
    for (int job = dice.from(1, 4); job > 0; --job) {
      world.add({.starts_at = dice.seconds(0, 5), .loads_for = 1h});
    }
    EXPECT_TRUE(world.run(2min)[0].finished);
  });
}

TEST(Contexts, JobsWhoseGuaranteesLeaveEachOtherNoRoomDoNotQueueForEver) {
  World world{{1000_MiB}, 1, context, headroom};
  Plan plan = trainer(100_MiB, 950_MiB);
  plan.allowance.guarantee = 500_MiB;
  world.add(plan);
  world.add(plan);
  plan.allowance.guarantee = 0_B;
  world.add(plan);
  for (const Outcome& outcome : world.run(10min)) EXPECT_GT(outcome.ended_at, 0s);
}

TEST(Contexts, ALearnerWithASlowFirstStepIsNotCrowdedOutMeanwhile) {
  World world{{1000_MiB}, 1, context, headroom};
  Plan plan = trainer(50_MiB, 800_MiB, Turns::learned);
  plan.allowance.peak = 0_B;
  plan.step_time = 12s;
  plan.steps = 2;
  for (int job = 0; job < 4; ++job) world.add(plan);
  EXPECT_EQ(finished(world.run(1h)), 4);
}

// ---- By hand

TEST(Turns, FourJobsNeedFourFloorsAndOnePeakAndEachWaitsThreeTurns) {
  for (const Turns kind : {Turns::declared, Turns::learned}) {
    Plan plan = trainer(2_GiB, 8_GiB, kind);
    plan.allowance.peak = kind == Turns::declared ? plan.top : 0_B;
    const auto outcomes = run(14_GiB, std::vector<Plan>(4, plan));
    EXPECT_EQ(finished(outcomes), 4);
    for (const Outcome& outcome : outcomes) {
      EXPECT_LE(outcome.longest_wait, 3 * (turn_length + 1s));
      EXPECT_EQ(outcome.turns_lost, 0);
    }
  }
}

TEST(Turns, TheSameJobsWithoutTurnsKillEachOther) {
  EXPECT_LT(finished(run(14_GiB, std::vector<Plan>(4, trainer(2_GiB, 8_GiB, Turns::none)))), 4);
}

TEST(Turns, WithRoomForAllAllRun) {
  World world{{32_GiB}, 1};
  for (int job = 0; job < 4; ++job) world.add(trainer(2_GiB, 8_GiB));
  for (const Outcome& outcome : world.run(1h)) EXPECT_EQ(outcome.longest_wait, 0s);
  EXPECT_EQ(world.most_turns_at_once(), 4);
}

TEST(Turns, JobsThatHaveLearnedTheirPeaksRunSideBySide) {
  World world{{32_GiB}, 1};
  Plan plan = trainer(2_GiB, 8_GiB, Turns::learned);
  plan.steps = 60;
  for (int job = 0; job < 3; ++job) world.add(plan);
  EXPECT_EQ(finished(world.run(1h)), 3);
  // Each claims one and a half times its 8 GiB.
  EXPECT_EQ(world.most_turns_at_once(), 2);
}

TEST(Turns, SurplusJobsQueueForLongerThanTheirWait) {
  Plan plan = trainer(4_GiB, 8_GiB);
  plan.wait = 1s;
  const auto outcomes = run(12_GiB, std::vector<Plan>(6, plan));
  EXPECT_EQ(finished(outcomes), 6);
  EXPECT_GT(std::ranges::max(outcomes, {}, &Outcome::longest_wait).longest_wait, 10s);
}

TEST(Turns, AJobThatIdlesMidTurnLosesItsTurnAndGoesOnLater) {
  Plan idler = trainer(2_GiB, 8_GiB);
  idler.pauses_at = 400ms;
  idler.resumes_at = 5min;
  idler.deaf = false;
  Plan other = trainer(2_GiB, 8_GiB);
  other.starts_at = 1s;
  const auto outcomes = run(14_GiB, {idler, other});
  EXPECT_EQ(finished(outcomes), 2);
  EXPECT_EQ(outcomes[0].turns_lost, 1);
  EXPECT_LE(outcomes[1].longest_wait, 2 * turn_length);
}

TEST(Turns, AJobThatIsStoppedAtItsPeakDelaysThoseThatDoNotFitAndKillsNone) {
  Plan stopped = trainer(2_GiB, 8_GiB);
  stopped.pauses_at = 1s;
  stopped.resumes_at = 5min;
  Plan large = trainer(2_GiB, 8_GiB);
  Plan small = trainer(1_GiB, 4_GiB);
  large.starts_at = 2s;
  small.starts_at = 3s;
  const auto outcomes = run(14_GiB, {stopped, large, small});
  EXPECT_EQ(finished(outcomes), 3);
  EXPECT_GT(outcomes[1].ended_at, 5min);
  EXPECT_LT(outcomes[2].ended_at, 1min);
}

TEST(Turns, AJobThatNeverMarksAStepCannotKeepTheTurn) {
  Plan mute = trainer(2_GiB, 8_GiB);
  mute.marks_steps = mute.finds_floor = false;
  mute.steps = 600;
  Plan other = trainer(2_GiB, 8_GiB);
  other.starts_at = 1s;
  const auto outcomes = run(14_GiB, {mute, other});
  EXPECT_EQ(finished(outcomes), 2);
  EXPECT_GT(outcomes[0].turns_lost, 0);
  EXPECT_LT(outcomes[1].ended_at, outcomes[0].ended_at / 2);
}

TEST(Turns, LongStepsAreNotCutShort) {
  Plan slow = trainer(2_GiB, 8_GiB);
  slow.step_time = 20s;
  slow.steps = 5;
  Plan other = slow;
  other.starts_at = 30s;
  const auto outcomes = run(11_GiB, {slow, other});
  EXPECT_EQ(finished(outcomes), 2);
  EXPECT_EQ(outcomes[0].turns_lost, 0);
}

TEST(Turns, AJobPastItsPeakGrowsIntoWhatIsUncharged) {
  Plan greedy = trainer(2_GiB, 10_GiB);
  greedy.allowance.peak = 6_GiB;
  EXPECT_EQ(finished(run(12_GiB, {greedy, trainer(2_GiB, 6_GiB)})), 2);
}

TEST(Turns, AJobPastItsPeakThatCannotFitFailsAlone) {
  Plan greedy = trainer(2_GiB, 11_GiB);
  greedy.allowance.peak = 8_GiB;
  greedy.starts_at = 1s;
  Plan modest = trainer(2_GiB, 8_GiB);
  modest.steps = 100;
  const auto outcomes = run(12_GiB, {modest, greedy, modest});
  EXPECT_EQ(outcomes[1].failure, Cause::deadlock);
  EXPECT_EQ(finished(outcomes), 2);
}

TEST(Turns, APlainJobGetsInBetweenTurnsThatClaimEverything) {
  Plan turner = trainer(1_GiB, 6_GiB);
  turner.allowance.peak = 12_GiB;
  turner.steps = 300;
  Plan plain = trainer(1_GiB, 2_GiB, Turns::none);
  plain.starts_at = 10s;
  const auto outcomes = run(12_GiB, {turner, turner, plain});
  EXPECT_EQ(finished(outcomes), 3);
  EXPECT_LE(outcomes[2].longest_wait, 2 * turn_length);
}

}  // namespace
}  // namespace vrampool::test
