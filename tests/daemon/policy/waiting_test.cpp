// Histories in which a job waits for something that will come, and must not be failed meanwhile.
#include "tests/daemon/policy/plans.hpp"

namespace vrampool::test {
namespace {

Plan plain(Bytes floor, Bytes top) { return trainer(floor, top, Turns::none); }

Plan learner(Bytes floor, Bytes top) {
  Plan plan = trainer(floor, top, Turns::learned);
  plan.allowance.peak = 0_B;
  return plan;
}

// The jobs with peaks fit one at a time beside all floors, the segment and the job of two ranks.
TEST(Waiting, EveryJobThatFitsEnds) {
  for_seeds(150, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed};
    const int jobs = dice.from(2, 5);
    const Bytes segment = dice.mib(20, 100);
    for (int job = 0; job < jobs; ++job) {
      Plan plan = any_trainer(dice, 550);
      plan.floor = std::min(plan.floor, dice.mib(5, 25));
      if (dice.one_in(2)) {
        plan.turns = Turns::learned;
        plan.allowance.peak = 0_B;
      }
      if (dice.one_in(2)) plan.first_step_time = dice.seconds(2, 200);
      if (dice.one_in(2)) plan.segment = segment;
      plan.opens_at_step = dice.from(0, 1);
      if (dice.one_in(6)) plan.borrower = dice.from(0, jobs - 1);
      plan.marks_steps = !dice.one_in(4);
      plan.wait = 30min;
      world.add(plan);
    }
    Plan ranks = plain(10_MiB, 50_MiB);
    ranks.ranks = 2;
    ranks.wait = 30min;
    ranks.starts_at = dice.seconds(0, 20);
    world.add(ranks);
    if (dice.one_in(2)) world.add_outsider({dice.mib(100, 900), 0s, dice.seconds(1, 30)});
    if (dice.one_in(3)) world.add_reload({900_MiB, dice.seconds(0, 10), dice.seconds(11, 20)});
    EXPECT_EQ(finished(world.run(2h)), jobs + 1);
  });
}

TEST(Waiting, JobsThatLearnTheirPeaksOutlastAFirstStepOfMinutes) {
  for (const auto& [time, computes] : {std::pair{5s, false}, {20s, false}, {300s, true}}) {
    Plan plan = learner(100_MiB, 750_MiB);
    plan.first_step_time = time;
    plan.computes = computes;
    EXPECT_EQ(finished(run(1000_MiB, {plan, plan})), 2) << time.count();
  }
}

TEST(Waiting, SoDoThoseThatEvaluateFirstAndThoseWithNoOptionThatMayWaitSoLong) {
  for (Plan plan : {learner(100_MiB, 750_MiB), bare(100_MiB, 750_MiB)}) {
    for (const int evaluations : {0, 4, 15, 40}) {
      plan.evaluations = evaluations;
      plan.steps = evaluations + 20;
      plan.first_step_time = 6min;
      plan.wait = 20min;
      EXPECT_EQ(finished(run(1000_MiB, {plan, plan})), 2) << plan.courtesy << " " << evaluations;
    }
  }
}

TEST(Waiting, ALearnerThatDoesNothingHoldsUpAnotherForAMinuteAtMost) {
  for (const auto& [top, longest] : {std::pair{120_MiB, 5s}, {900_MiB, 61s}}) {
    Plan idler = learner(10_MiB, top);
    idler.pauses_at = 100ms;
    idler.resumes_at = 10min;
    Plan other = learner(10_MiB, 500_MiB);
    other.starts_at = 1s;
    EXPECT_LE(run(1000_MiB, {idler, other})[1].longest_wait, longest);
  }
}

TEST(Waiting, TheFillerOfASegmentGetsATurnFromTheJobThatWaitsForIt) {
  Plan reader = learner(500_MiB, 600_MiB);
  reader.segment = 50_MiB;
  reader.opens_at_step = 1;
  reader.first_step_time = 2s;
  Plan filler = learner(10_MiB, 200_MiB);
  filler.segment = reader.segment;
  filler.starts_at = 500ms;
  EXPECT_EQ(finished(run(1000_MiB, {reader, filler}, 5min)), 2);
}

TEST(Waiting, AProgramOutsideThePoolIsWaitedForAsLongAsTheJobWaits) {
  for (const Duration until : {Duration{3s}, never}) {
    World world{{1000_MiB}, 1};
    world.add_outsider({600_MiB, 0s, until});
    Plan plan = plain(100_MiB, 700_MiB);
    plan.wait = 30s;
    world.add(plan);
    const Outcome outcome = world.run(1h)[0];
    EXPECT_EQ(outcome.failure, until == never ? std::optional{Cause::timeout} : std::nullopt);
  }
}

TEST(Waiting, JobsThatTakeTurnsDoNotStallBesideOneThatRunsOn) {
  Plan mute = learner(50_MiB, 600_MiB);
  mute.marks_steps = mute.finds_floor = mute.computes = false;
  mute.first_step_time = 5min;
  mute.steps = 2;
  Plan other = trainer(50_MiB, 700_MiB);
  other.allowance.peak = 300_MiB;
  other.starts_at = 1s;
  other.wait = 10min;
  Plan bystander = plain(50_MiB, 60_MiB);
  bystander.steps = 10'000;
  EXPECT_EQ(finished(run(1000_MiB, {bystander, mute, other})), 3);
}

// ---- Guarantees

TEST(Guarantees, AQueuedOneIsNotStarvedByLaterJobsWhateverTheirWait) {
  for_seeds(40, [&](uint64_t seed, Dice& dice) {
    World world{{1000_MiB}, seed};
    Plan passing = plain(250_MiB, 300_MiB);
    passing.turns = static_cast<Turns>(dice.from(0, 2));
    passing.courtesy = passing.turns == Turns::none && dice.one_in(2);
    passing.wait = dice.seconds(0, 60);
    world.add(passing);
    Plan guarded = plain(100_MiB, 800_MiB);
    guarded.allowance.guarantee = guarded.top;
    guarded.starts_at = 1s;
    world.add(guarded);
    for (int job = 1; job <= 31; ++job) {
      passing.starts_at = 3s * job;
      world.add(passing);
    }
    const auto outcomes = world.run(1h);
    EXPECT_LT(outcomes[1].began_at, 20s);
    if (passing.turns == Turns::none) return;
    EXPECT_EQ(finished(outcomes), outcomes.size());
  });
}

TEST(Guarantees, LaterJobsUseWhatAQueuedOneLeavesAtOnceAndTheRestAfterTheirWait) {
  Plan old = plain(400_MiB, 400_MiB);
  old.steps = 1000;
  Plan guarded = plain(100_MiB, 800_MiB);
  guarded.allowance.guarantee = guarded.top;
  guarded.starts_at = 1s;
  Plan small = plain(100_MiB, 200_MiB);
  small.starts_at = 2s;
  Plan large = plain(100_MiB, 500_MiB);
  large.starts_at = 20s;
  const auto outcomes = run(1000_MiB, {old, guarded, small, large});
  EXPECT_EQ(finished(outcomes), 4);
  EXPECT_EQ(outcomes[2].longest_wait, 0s);
  EXPECT_EQ(outcomes[3].longest_wait, large.wait);
  EXPECT_LT(outcomes[3].ended_at, 100s);
}

TEST(Guarantees, OneMakesRoomForItsJobsOwnSegmentOnlyIfNothingElseDoes) {
  Plan loader = plain(100_MiB, 400_MiB);
  loader.allowance.guarantee = 3_GiB;
  loader.segment = 2500_MiB;
  loader.wait = 0s;
  EXPECT_EQ(finished(run(4_GiB, {loader})), 1);

  loader.top = 3_GiB;
  Plan greedy = plain(2600_MiB, 5_GiB);
  greedy.starts_at = 2s;
  const Outcome beside_it = run(8_GiB, {loader, greedy})[0];
  EXPECT_TRUE(beside_it.finished);
  EXPECT_EQ(beside_it.longest_wait, 0s);
}

TEST(Guarantees, OneThatAReloadCutComesBack) {
  World world{{1000_MiB}, 1};
  world.add_reload({400_MiB, 1s, 2s});
  Plan guarded = plain(100_MiB, 800_MiB);
  guarded.allowance.guarantee = guarded.top;
  guarded.prepares_for = 10s;
  world.add(guarded);
  Plan greedy = plain(500_MiB, 500_MiB);
  greedy.starts_at = 3s;
  greedy.steps = 1000;
  world.add(greedy);
  const Outcome outcome = world.run(1h)[0];
  EXPECT_TRUE(outcome.finished);
  EXPECT_EQ(outcome.longest_wait, 0s);
}

}  // namespace
}  // namespace vrampool::test
