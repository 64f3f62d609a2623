// Single decisions of the arbiter.
#include "tests/daemon/policy/arbitration.hpp"

namespace vrampool::test {
namespace {

TEST_F(Arbitration, OfTwoRacingRequestsUnderOneLimitExactlyOneWins) {
  add(1, {.limit = 10});
  arbiter.add_client(ClientId{2}, JobId{1});
  ask(1, 6);
  ask(2, 6);
  EXPECT_THAT(decide(), ElementsAre("grant 1", "limit 2"));
}

TEST_F(Arbitration, ARankAtItsJobsLimitGetsAnotherRanksIdleChunks) {
  add(1, {.limit = 10});
  arbiter.add_client(ClientId{2}, JobId{1});
  hold(1, 8, 4);
  ask(2, 6);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 4"));
  answer_reclaim(1, 4);
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
}

TEST_F(Arbitration, AUsersCapCoversAllTheirJobsAndNobodyElses) {
  add(1, {.user = 7, .user_limit = 10});
  add(2, {.user = 7, .user_limit = 10});
  add(3, {.user = 8, .user_limit = 10});
  hold(1, 8);
  ask(2, 3);
  ask(3, 3);
  EXPECT_THAT(decide(), ElementsAre("user_cap 2", "grant 3"));
}

TEST_F(Arbitration, ARequestThatDoesNotWaitIsToldWhatThereIsAndTakesNothing) {
  add(1);
  add(2);
  hold(1, 30, 20);
  ask(2, 5, gpu0, /*wait=*/false);
  EXPECT_THAT(decide(), ElementsAre("full 2: 2"));
  EXPECT_EQ(arbiter.room(ClientId{2}, gpu0, now), 22_GiB);
}

TEST_F(Arbitration, IdleChunksComeFromTheLowestPriorityFirst) {
  add(1, {.priority = 1});
  add(2, {.priority = -1});
  add(3);
  add(4);
  hold(1, 12, 12);
  hold(2, 10, 3);
  hold(3, 10, 8);
  ask(4, 6);
  // The last gives a 32nd of the pool more than is needed.
  EXPECT_THAT(decide(), ElementsAre("reclaim 2: 3", "reclaim 3: 4"));
}

TEST_F(Arbitration, AJobWithNoWaitStillGetsIdleChunks) {
  add(1);
  add(2, {.wait = 0s});
  hold(1, 32, 4);
  ask(2, 4);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 4"));
  EXPECT_THAT(decide(1s), IsEmpty());
  answer_reclaim(1, 4);
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
}

TEST_F(Arbitration, WhatComesBackIsKeptForTheRequestThatAskedForIt) {
  for (const uint64_t job : {1, 2, 3}) add(job);
  hold(1, 16, 4);
  hold(2, 16, 4);
  ask(3, 8);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 4", "reclaim 2: 4"));
  answer_reclaim(1, 4);
  ask(1, 2);
  EXPECT_THAT(decide(), IsEmpty());
  answer_reclaim(2, 4);
  EXPECT_THAT(decide(), ElementsAre("grant 3"));
}

TEST_F(Arbitration, AClientThatIgnoresReclaimKeepsItsBytesAndOthersAreAsked) {
  for (const uint64_t job : {1, 2, 3}) add(job);
  hold(1, 20, 20);
  hold(2, 12, 4);
  ask(3, 4);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 5"));
  EXPECT_THAT(decide(100ms), ElementsAre("reclaim 2: 4"));
  answer_reclaim(2, 4);
  EXPECT_THAT(decide(), ElementsAre("grant 3"));
  EXPECT_FALSE(arbiter.ignores_reclaim(ClientId{1}, now));
  EXPECT_TRUE(arbiter.ignores_reclaim(ClientId{1}, now + reclaim_patience));
  EXPECT_EQ(arbiter.ledger().held(ClientId{1}, gpu0), 20_GiB);
}

TEST_F(Arbitration, AClientThatClaimsIdleChunksAndGivesNoneCannotProlongAWait) {
  add(1);
  add(2, {.wait = 1s});
  hold(1, 32, 32);
  ask(2, 4);
  int reclaims = 0;
  for (auto words = decide(); words != std::vector<std::string>{"timeout 2"};
       words = decide(10ms)) {
    if (words.empty()) continue;
    ASSERT_LT(++reclaims, 15);
    answer_reclaim(1, 0);
  }
  EXPECT_GT(reclaims, 1);
}

TEST_F(Arbitration, WaitersAreServedByPriorityAndThenArrival) {
  add(1);
  add(2);
  add(3);
  add(4, {.priority = 1});
  hold(1, 32);
  for (const uint64_t job : {3, 2, 4}) ask(job, 10);
  EXPECT_THAT(decide(), IsEmpty());
  end(1);
  EXPECT_THAT(decide(), ElementsAre("grant 4", "grant 3", "grant 2"));
}

TEST_F(Arbitration, AHolderPassesAWaiterAndANewcomerDoesNotUntilItsWaitIsOver) {
  add(1);
  add(2);
  add(3, {.wait = 5s});
  hold(1, 20);
  ask(2, 20);
  ask(3, 1);
  ask(1, 1);
  EXPECT_THAT(decide(), ElementsAre("grant 1"));
  EXPECT_THAT(decide(5s), ElementsAre("grant 3"));
  EXPECT_THAT(decide(55s), ElementsAre("timeout 2"));
}

TEST_F(Arbitration, WhenAllHoldersWaitTheLowestPriorityAndThenTheYoungestFails) {
  add(1, {.priority = -1});
  add(2, {.priority = -1});
  add(3);
  for (const uint64_t job : {1, 2, 3}) hold(job, 10);
  ask(2, 5);
  ask(1, 5);
  EXPECT_THAT(decide(), IsEmpty());
  ask(3, 5);
  EXPECT_THAT(decide(), ElementsAre("deadlock 2"));
}

TEST_F(Arbitration, ARequestThatFitsIsServedBeforeAnyIsFailed) {
  add(1, {.priority = 1});
  add(2);
  hold(1, 15);
  hold(2, 15);
  ask(1, 5);
  ask(2, 1);
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
}

TEST_F(Arbitration, ADeadlockAcrossDevicesFailsAJobThatIsInIt) {
  for (const uint64_t job : {1, 2, 3}) add(job);
  hold(1, 32, 0, gpu0);
  hold(2, 32, 0, gpu1);
  hold(1, 16, 0, gpu2);
  hold(3, 16, 0, gpu2);
  // The youngest job only waits for one of the two.
  ask(3, 1, gpu2);
  ask(1, 1, gpu1);
  EXPECT_THAT(decide(), IsEmpty());
  ask(2, 1, gpu0);
  EXPECT_THAT(decide(), ElementsAre("deadlock 2"));
}

TEST_F(Arbitration, AJobWithOneWaitingProcessAndOneThatRunsIsNoDeadlock) {
  add(1);
  arbiter.add_client(ClientId{2}, JobId{1});
  add(3);
  hold(1, 20);
  hold(2, 2);
  hold(3, 8);
  ask(2, 4);
  ask(3, 4);
  EXPECT_THAT(decide(1s), IsEmpty());
  arbiter.on_return(ClientId{1}, gpu0, 20_GiB);
  EXPECT_THAT(decide(), ElementsAre("grant 2", "grant 3"));
}

TEST_F(Arbitration, AJobThatRunsAndHoldsTooLittleToHelpHidesNoDeadlock) {
  for (const uint64_t job : {1, 2, 3}) add(job);
  hold(1, 15);
  hold(2, 15);
  hold(3, 1);
  ask(1, 3);
  ask(2, 3);
  EXPECT_THAT(decide(), ElementsAre("deadlock 2"));
}

TEST_F(Arbitration, OfTwoJobsWhoseWaitsForEachOtherRunOutTogetherOneFails) {
  for (const uint64_t job : {1, 2}) {
    add(job);
    // This rank is stuck in a collective, which nothing shows.
    arbiter.add_client(ClientId{10 + job}, JobId{job});
    hold(10 + job, 16);
    ask(job, 4);
  }
  EXPECT_THAT(decide(), IsEmpty());
  EXPECT_THAT(decide(60s), ElementsAre("timeout 1"));
  EXPECT_THAT(decide(3s), IsEmpty());
  arbiter.remove_client(ClientId{11});
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
}

TEST_F(Arbitration, ASegmentIsWaitedForUnlessAProcessThatWaitsHasItOpen) {
  add(1);
  add(2);
  Terms named = terms_of({});
  named.named = true;
  arbiter.set_terms(JobId{2}, named);
  hold(2, 24);
  ask(1, 16);
  EXPECT_THAT(decide(), IsEmpty());
  arbiter.set_ties({.users = {{ClientId{2}, ClientId{1}}}});
  EXPECT_THAT(decide(), ElementsAre("deadlock 1"));
}

TEST_F(Arbitration, AJobWhosePeakIsTakenAwayAfterAnHourInTheQueueHasAllItsWait) {
  add(1);
  add(2);
  Terms terms = terms_of({});
  terms.turns = Turns::declared;
  terms.devices[0].peak = 20_GiB;
  arbiter.set_terms(JobId{2}, terms);
  hold(1, 30);
  ask(2, 4);
  EXPECT_THAT(decide(), IsEmpty());
  EXPECT_THAT(decide(1h), IsEmpty());
  arbiter.set_terms(JobId{2}, terms_of({}));
  EXPECT_THAT(decide(), IsEmpty());
  EXPECT_THAT(decide(60s), ElementsAre("timeout 2"));
}

class TwoWithNoOption : public Arbitration {
 protected:
  void SetUp() override {
    add_bare(1);
    add_bare(2);
  }
  void add_bare(uint64_t job) {
    add(job);
    Terms terms = terms_of({});
    terms.courtesy = true;
    arbiter.set_terms(JobId{job}, terms);
  }
};

TEST_F(TwoWithNoOption, NeitherFailsWhileWhatOneQueuesForIsFree) {
  arbiter.on_step(ClientId{1}, 0_B, 0_B, /*yielded=*/false, now);
  ask(1, 19);
  EXPECT_THAT(decide(), ElementsAre("grant 1"));
  arbiter.on_return(ClientId{1}, gpu0, 9_GiB);
  arbiter.on_step(ClientId{1}, 10_GiB, 19_GiB, /*yielded=*/true, now += 1s);
  hold(2, 19);
  ask(1, 1);
  ask(2, 6);
  EXPECT_THAT(decide(), ElementsAre("grant 1"));
}

TEST_F(TwoWithNoOption, ATurnDoesNotGoToAndFroBetweenTwoGpus) {
  add_bare(3);
  hold(1, 20, 0, gpu0);
  hold(1, 20, 0, gpu1);
  arbiter.on_step(ClientId{1}, 1_GiB, 20_GiB, /*yielded=*/false, now);
  ask(2, 1, gpu0, /*wait=*/false);
  ask(3, 1, gpu1, /*wait=*/false);
  const auto is_an_end = [](const Action& each) {
    return std::holds_alternative<action::TurnEnded>(each);
  };
  EXPECT_EQ(std::ranges::count_if(arbiter.decide(now), is_an_end), 0);
}

TEST_F(Arbitration, NothingFailsWhileTheBytesOfAnEndingRankAreStillCharged) {
  add(1);
  arbiter.add_client(ClientId{2}, JobId{1});
  hold(2, 30);
  arbiter.set_present(ClientId{2}, false);
  add(3);
  hold(3, 1);
  ask(1, 2);
  ask(3, 2);
  EXPECT_THAT(decide(), IsEmpty());
  arbiter.remove_client(ClientId{2});
  EXPECT_THAT(decide(), ElementsAre("grant 1", "grant 3"));
}

TEST_F(Arbitration, IdleChunksUnderAGuaranteeStayWhereTheyAre) {
  add(1, {.guarantee = 20});
  EXPECT_THAT(decide(), ElementsAre("admit 1"));
  add(2, {.wait = 1s});
  hold(1, 24, 24);
  ask(2, 13);
  EXPECT_THAT(decide(1s), ElementsAre("timeout 2"));
  ask(2, 12);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 4"));
}

TEST_F(Arbitration, AGuaranteeTakesIdleChunksOrQueues) {
  add(1);
  hold(1, 30, 10);
  add(2, {.guarantee = 16});
  EXPECT_THAT(decide(), IsEmpty());
  hold(1, 30, 14);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 14"));
  answer_reclaim(1, 14);
  EXPECT_THAT(decide(), ElementsAre("admit 2"));
}

TEST_F(Arbitration, SmallGuaranteesPassALargeOneOnlyWhileTheyCannotStarveIt) {
  add(1);
  hold(1, 16);
  add(2, {.guarantee = 24});
  add(3, {.guarantee = 6});
  add(4, {.guarantee = 6});
  EXPECT_THAT(decide(), ElementsAre("admit 3"));
  end(1);
  EXPECT_THAT(decide(), ElementsAre("admit 2"));
}

TEST_F(Arbitration, AUsersGuaranteesQueueAtTheirCap) {
  add(1, {.guarantee = 6, .user_guarantee = 10});
  add(2, {.guarantee = 6, .user_guarantee = 10});
  EXPECT_THAT(decide(), ElementsAre("admit 1"));
  end(1);
  EXPECT_THAT(decide(), ElementsAre("admit 2"));
}

TEST_F(Arbitration, AGuaranteeWhoseMemoryAnOutsiderTookIsMadeGoodFromIdleChunks) {
  add(1, {.guarantee = 16});
  add(2);
  hold(2, 16, 6);
  EXPECT_THAT(decide(), ElementsAre("admit 1"));
  arbiter.set_capacity(gpu0, 32_GiB, 26_GiB);
  ask(1, 16);
  EXPECT_THAT(decide(), ElementsAre("reclaim 2: 6"));
  answer_reclaim(2, 6);
  EXPECT_THAT(decide(), ElementsAre("grant 1"));
}

TEST_F(Arbitration, ALimitLoweredBelowUseLeavesNoRoom) {
  add(1);
  hold(1, 10);
  arbiter.set_terms(JobId{1}, terms_of({.limit = 4}));
  EXPECT_EQ(arbiter.room(ClientId{1}, gpu0, now), 0_B);
  ask(1, 1);
  EXPECT_THAT(decide(), ElementsAre("limit 1"));
}

}  // namespace
}  // namespace vrampool::test
