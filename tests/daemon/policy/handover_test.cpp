// How long turns last, for what their handovers cost, and what a job is told at one.
#include "tests/daemon/policy/plans.hpp"

namespace vrampool::test {
namespace {

// Steps of 200 ms, for five minutes.
Plan long_runner(Duration handover_cost, bool courtesy = true) {
  Plan plan = courtesy ? bare(1_GiB, 8_GiB) : trainer(1_GiB, 8_GiB);
  plan.steps = 1500;
  plan.handover_cost = handover_cost;
  return plan;
}

double seconds_a_turn(const Outcome& outcome) { return 300.0 / outcome.turns_handed_on; }

TEST(Handovers, TakeUnderAHundredthOfATurn) {
  for (const bool courtesy : {true, false}) {
    for (const auto& [cost, length] : {std::pair{0ms, 2.0}, {10ms, 2.0}, {40ms, 6.0}}) {
      const auto outcomes = run(13_GiB, std::vector(4, long_runner(cost, courtesy)));
      EXPECT_EQ(finished(outcomes), 4);
      EXPECT_NEAR(seconds_a_turn(outcomes[0]), length, 0.5) << cost.count() << " ms";
    }
  }
}

TEST(Handovers, NeverMakeAJobQueueForMoreThanHalfAMinuteOrHalfItsWait) {
  for (const int jobs : {2, 4, 6}) {
    for (const auto& [wait, bound] : {std::pair<Duration, Duration>{1h, 30s}, {30s, 15s}}) {
      Plan plan = long_runner(/*handover_cost=*/1h);
      plan.wait = wait;
      const double length = to_seconds(bound) / (jobs - 1);
      for (const Outcome& outcome : run(14_GiB, std::vector(jobs, plan))) {
        EXPECT_TRUE(outcome.finished);
        // Each turn ends with a step.
        EXPECT_LE(outcome.longest_wait, bound + jobs * 2 * plan.step_time) << jobs << " jobs";
        EXPECT_NEAR(seconds_a_turn(outcome), length, length / 5);
      }
    }
  }
}

TEST(Handovers, AreNoReasonToKeepAJobThatTakesNoTurnsWaiting) {
  for (const Duration starts_at : {40s, 50s, 60s}) {
    Plan plain = trainer(100_MiB, 6_GiB, Turns::none);
    plain.steps = 1;
    plain.starts_at = starts_at;
    plain.wait = 3 * turn_length;
    const auto outcomes = run(11_GiB, {long_runner(1s, false), long_runner(1s, false), plain});
    EXPECT_EQ(finished(outcomes), 3);
  }
}

TEST(Handovers, AreNoReasonToKeepANewJobWaitingOnceItIsNext) {
  // The first takes its second turn after 4 s, with nobody behind it.
  Plan brief = long_runner(1s, /*courtesy=*/false);
  brief.steps = 5;
  Plan late = brief;
  late.starts_at = 8s;
  const auto outcomes = run(11_GiB, {long_runner(1s, /*courtesy=*/false), brief, late});
  EXPECT_EQ(outcomes[0].turns_handed_on, 2);
  EXPECT_LE(outcomes[2].longest_wait, turn_length + 1s);
}

// Such a job looks as if it were at its floor, and had finished. Two that then climb may both fail.
TEST(Handovers, ALongTurnIsNotTakenFromAJobThatSleepsThroughASmallStep) {
  Plan plan = long_runner(60ms);
  plan.least_top = 0.15;
  plan.step_time = 800ms;
  plan.steps = 200;
  plan.computes = false;
  for (const Outcome& outcome : run(11_GiB, std::vector(3, plan))) {
    EXPECT_TRUE(outcome.finished);
    EXPECT_EQ(outcome.turns_lost, 0);
  }
}

TEST(Handovers, AJobThatWaitsForASlowDriverIsAtWork) {
  Plan plan = long_runner(0s);
  plan.maps_for = 1100ms;
  plan.steps = 20;
  for (const Outcome& outcome : run(11_GiB, std::vector(3, plan))) {
    EXPECT_TRUE(outcome.finished);
    EXPECT_EQ(outcome.turns_lost, 0);
  }
}

TEST(Handovers, GiveEachJobTheSameShareWhateverItsOwnCost) {
  const auto outcomes = run(12_GiB, {long_runner(0s), long_runner(60ms), long_runner(5ms)});
  for (const Outcome& outcome : outcomes) EXPECT_NEAR(seconds_a_turn(outcome), 9, 1);
}

TEST(Handovers, TellWhatIsLeftBesideAllFloorsAndTheHighestPeakOnceThatIsSure) {
  Plan lower = long_runner(0s);
  lower.top = 7_GiB;
  lower.step_time = 400ms;
  Plan higher = lower;
  higher.top = 8_GiB;
  const auto outcomes = run(12_GiB, {lower, higher, lower});
  for (const Outcome& outcome : outcomes) {
    ASSERT_GT(outcome.spares.size(), 100);
    EXPECT_EQ(outcome.spares[100], (Spare{12_GiB - 1_GiB * 2 - 8_GiB, 3}));
    EXPECT_EQ(outcome.spares.front().bytes, 0_B)
        << "a first batch can be a fraction of the longest";
  }
}

}  // namespace
}  // namespace vrampool::test
