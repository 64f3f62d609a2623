// Single decisions of the arbiter on what is outside the pool: the headroom, contexts, and memory
// that the driver has yet to free.
#include "tests/daemon/policy/arbitration.hpp"

namespace vrampool::test {
namespace {

// ---- The headroom

TEST_F(OnACard, IdleChunksGoBackWhenSomethingOutsideGrows) {
  add(1);
  hold(1, 30, 30);
  EXPECT_THAT(decide(), IsEmpty());
  measure(3);
  // Room for one context, and a 32nd of the pool more.
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 4"));
  answer_reclaim(1, 4);
  EXPECT_THAT(decide(), IsEmpty());
}

TEST_F(OnACard, IdleChunksGoForAContextThatWouldBreakAnUnusedGuarantee) {
  add(1, {.guarantee = 20});
  ASSERT_THAT(decide(), ElementsAre("admit 1"));
  add(2);
  hold(2, 12, 12);
  add(3);
  start(3);
  ASSERT_THAT(decide(), ElementsAre("reclaim 2: 3"));
  answer_reclaim(2, 3);
  EXPECT_THAT(decide(), testing::Contains("begin 3"));
}

TEST_F(OnACard, ChunksUnderAGuaranteeAreNotTakenForTheHeadroom) {
  add(1, {.guarantee = 30});
  hold(1, 30, 30);
  EXPECT_THAT(decide(), ElementsAre("admit 1"));
  measure(3);
  EXPECT_THAT(decide(), IsEmpty());
}

TEST_F(OnACard, AGuaranteeMayUseTheHeadroomAndNoOtherNewMemoryMay) {
  add(1, {.guarantee = 30});
  add(2, {.wait = 0s});
  EXPECT_THAT(decide(), ElementsAre("admit 1"));
  measure(3);
  ask(1, 30);
  ask(2, 1);
  EXPECT_THAT(decide(), ElementsAre("grant 1", "timeout 2"));
}

TEST_F(OnACard, AJobWhosePeakLiesInTheHeadroomGetsItBackAndIsAskedEverLessOften) {
  add(1);
  hold(1, 32, 20);
  measure(1);
  int reclaims = 0;
  for (Duration time{}; time < 10min; time += 500ms) {
    if (decide(500ms).empty()) continue;
    ++reclaims;
    answer_reclaim(1, 2);
    hold(1, 30);
    ask(1, 2);
    ASSERT_THAT(decide(), ElementsAre("grant 1"));
    hold(1, 32, 20);
  }
  EXPECT_GT(reclaims, 8);
  EXPECT_LT(reclaims, 20);
  // More growth outside ends the rest.
  measure(2);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 3"));
}

TEST_F(OnACard, APoolThatLeavesRoomAnywayIsUnaffected) {
  size = 16_GiB;
  measure(4);
  begin_beside(15, {});
  ask(1, 1);
  EXPECT_THAT(decide(), ElementsAre("grant 1"));
  hold(1, 16, 16);
  EXPECT_THAT(decide(10s), IsEmpty());
}

// ---- Contexts

TEST_F(OnACard, StartsWaitUntilIdleChunksAreSeenToBeFree) {
  for (const uint64_t job : {1, 2, 3}) add(job);
  hold(1, 30, 30);
  start(2);
  start(3);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 7"));
  answer_reclaim(1, 7);
  measure(0, {.releasing = 7_GiB});
  EXPECT_THAT(decide(), IsEmpty());
  measure(0);
  EXPECT_THAT(decide(), ElementsAre("begin 2", "begin 3"));
}

TEST_F(OnACard, AStartBesideLiveMemoryWaitsAndIsNeverRefused) {
  add(1);
  add(2, {.wait = 5s});
  add(3);
  hold(1, 31);
  start(2);
  start(3);
  EXPECT_THAT(decide(4s), IsEmpty());
  EXPECT_THAT(decide(1s), ElementsAre("begin 2"));
  EXPECT_EQ(arbiter.kept(gpu0), 0_B);
  end(1);
  EXPECT_THAT(decide(), ElementsAre("begin 3"));
}

TEST_F(OnACard, AStartDoesNotWaitIfAnyOfItsGpusHasRoom) {
  add(1);
  add(2);
  hold(1, 31);
  start(2, {gpu0, gpu1});
  EXPECT_THAT(decide(), ElementsAre("begin 2"));
}

TEST_F(OnACard, AClientThatIgnoresReclaimHoldsUpAStartForMomentsOnly) {
  add(1);
  add(2);
  hold(1, 29, 29);
  start(2);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 2"));
  EXPECT_THAT(decide(reclaim_patience), ElementsAre("begin 2"));
}

TEST_F(OnACard, KeptRoomDelaysGrowthUntilTheWaitIsOverAndIsNoDeadlock) {
  begin_beside(20, {.wait = 5s});
  ask(1, 10, gpu0, /*wait=*/false);
  EXPECT_THAT(decide(), ElementsAre("full 1: 8"));
  ask(1, 10);
  EXPECT_THAT(decide(4s), IsEmpty());
  EXPECT_THAT(decide(1s), ElementsAre("grant 1"));
}

TEST_F(OnACard, KeptRoomIsNotGivenAwayToBreakAStall) {
  begin_beside(24, {.priority = 1});
  add(3);
  hold(3, 4);
  ask(1, 6);
  ask(3, 3);
  EXPECT_THAT(decide(), IsEmpty());
  end(2);
  EXPECT_THAT(decide(), testing::Contains("grant 3"));
}

TEST_F(OnACard, KeptRoomDoesNotDelayAGuarantee) {
  add(1);
  add(2, {.guarantee = 32});
  start(1);
  EXPECT_THAT(decide(), ElementsAre("admit 2"));
  end(1);
  start(2);
  EXPECT_THAT(decide(), ElementsAre("begin 2"));
  ask(2, 32);
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
}

TEST_F(OnACard, GuaranteesThatComeTogetherLeaveRoomForTheContextsOfTheEarlierOnes) {
  for (const uint64_t job : {1, 2, 3}) add(job, {.guarantee = 10});
  EXPECT_THAT(decide(), ElementsAre("admit 1", "admit 2"));
  end(1);
  EXPECT_THAT(decide(), ElementsAre("admit 3"));
}

TEST_F(OnACard, AContextLeavesAJobThatIsLearningItsPeakRoomToGrow) {
  Terms learner = terms_of({});
  learner.turns = Turns::learned;
  for (const uint64_t job : {1, 2}) {
    add(job);
    arbiter.set_terms(JobId{job}, learner);
  }
  start(1);
  ASSERT_THAT(decide(), ElementsAre("begin 1"));
  measure(4);
  hold(1, 20, 18);
  start(2);
  for (uint64_t step = 1; step <= learning_steps; ++step) {
    ASSERT_THAT(decide(), testing::Not(testing::Contains("begin 2"))) << step;
    arbiter.on_step(ClientId{1}, 2_GiB, 20_GiB, false, now);
  }
  EXPECT_THAT(decide(), testing::Contains("begin 2"));
}

TEST_F(OnACard, KeptRoomGoesWhenTheContextShows) {
  begin_beside(20, {});
  ask(1, 8);
  measure(4);
  EXPECT_THAT(decide(), ElementsAre("grant 1"));
  EXPECT_EQ(arbiter.kept(gpu0), 0_B);
}

TEST_F(OnACard, KeptRoomGoesWhenItsClientEndsOrNeverUsesIt) {
  begin_beside(20, {});
  end(2);
  EXPECT_EQ(arbiter.kept(gpu0), 0_B);
  add(3);
  start(3, {gpu0}, /*launcher=*/true);
  ask(1, 10);
  EXPECT_THAT(decide(), ElementsAre("begin 3"));
  EXPECT_THAT(decide(start_patience), ElementsAre("grant 1"));
}

TEST_F(OnACard, KeptRoomGoesFromTheGpusThatAProcessDidNotChoose) {
  add(1);
  start(1, {gpu0, gpu1}, /*launcher=*/true);
  decide();
  arbiter.add_client(ClientId{2}, JobId{1});
  start(2, {gpu0, gpu1});
  decide();
  EXPECT_EQ(arbiter.kept(gpu1), 4_GiB);
  arbiter.on_context(ClientId{2}, gpu0, now);
  EXPECT_EQ(arbiter.kept(gpu0), 0_B);
  decide(2s);
  EXPECT_EQ(arbiter.kept(gpu1), 0_B);
}

TEST_F(OnACard, OneContextDoesNotFreeTheRoomOfAnother) {
  begin_beside(20, {});
  add(3);
  start(3);
  decide();
  measure(4);
  arbiter.on_context(ClientId{3}, gpu0, now);
  EXPECT_EQ(arbiter.kept(gpu0), 4_GiB);
}

TEST_F(OnACard, AnEagerGuaranteeMakesRoomForItsOwnContext) {
  add(1, {.guarantee = 32, .eager = true});
  decide();
  EXPECT_EQ(arbiter.ballast(gpu0), 32_GiB);
  start(1);
  EXPECT_EQ(arbiter.ballast(gpu0), 30_GiB);
  EXPECT_THAT(decide(), ElementsAre("begin 1"));
}

// ---- Memory that is on its way back

TEST_F(OnACard, ARequestForADeadClientsMemoryWaitsForItAndHoldsUpNobody) {
  add(1);
  add(2);
  measure(0, {.returning = 20_GiB, .overdue = true});
  ask(1, 20);
  EXPECT_THAT(decide(50s), IsEmpty());
  ask(2, 1);
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
  measure(0);
  EXPECT_THAT(decide(), ElementsAre("grant 1"));
}

TEST_F(OnACard, AJobWithNoWaitGivesTheDriverAMoment) {
  add(1, {.wait = 0s});
  measure(0, {.returning = 20_GiB});
  ask(1, 20);
  EXPECT_THAT(decide(driver_patience - 1ms), IsEmpty());
  EXPECT_THAT(decide(1ms), ElementsAre("timeout 1"));
}

TEST_F(OnACard, ARequestThatItWouldNotServeFailsAtOnce) {
  add(1);
  measure(10, {.returning = 4_GiB});
  ask(1, 23);
  EXPECT_THAT(decide(), ElementsAre("deadlock 1"));
}

TEST_F(OnACard, ARequestThatTheDriverRefusedKeepsItsPlaceAndHoldsUpNobody) {
  add(1);
  add(2);
  arbiter.on_request({ticket(1), ClientId{1}, gpu0, 8_GiB, true, {}, now + 1s}, now);
  ask(2, 1);
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
  ask(2, 1);
  EXPECT_THAT(decide(1s), ElementsAre("grant 1", "grant 2"));
}

}  // namespace
}  // namespace vrampool::test
