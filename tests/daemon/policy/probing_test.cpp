// A job that has waited in vain, and asks again.
#include "tests/daemon/policy/arbitration.hpp"

namespace vrampool::test {
namespace {

// Job 1 holds 20 of 32. Job 2 has asked for 16, and has waited for 30 s.
class Probing : public Arbitration {
 protected:
  Probing() {
    add(1);
    add(2);
    hold(1, 20);
    ask(2, 16);
    EXPECT_THAT(decide(), IsEmpty());
    EXPECT_THAT(decide(30s), IsEmpty());
  }

  void time_out() { ASSERT_THAT(decide(30s), ElementsAre("timeout 2")); }
  bool waits_for(uint64_t size, Duration later = 1s) {
    decide(later);
    ask(2, size);
    return decide().empty();
  }
};

TEST_F(Probing, LaterRequestsThatDoNotFitFailAtOnceAndOneThatFitsIsServed) {
  time_out();
  EXPECT_FALSE(arbiter.was_spared_a_wait(ClientId{2}, gpu0));
  for (const uint64_t size : {16, 24, 13}) {
    decide(5min);
    ask(2, size);
    EXPECT_THAT(decide(), ElementsAre("timeout 2")) << size;
    EXPECT_TRUE(arbiter.was_spared_a_wait(ClientId{2}, gpu0));
  }
  ask(2, 12);
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
  EXPECT_FALSE(waits_for(1));
}

TEST_F(Probing, ARequestWaitsIfItWouldHaveFittedAtSomeMomentOfThatWait) {
  hold(1, 20, /*idle=*/2);
  EXPECT_THAT(decide(), IsEmpty());
  hold(1, 20);
  time_out();
  EXPECT_FALSE(waits_for(15));
  EXPECT_TRUE(waits_for(14));
}

TEST_F(Probing, OrAtSomeMomentSince) {
  time_out();
  end(1);
  decide(1s);
  add(3);
  hold(3, 20);
  EXPECT_TRUE(waits_for(16));
}

TEST_F(Probing, IdleChunksAreStillTakenForIt) {
  time_out();
  hold(1, 20, /*idle=*/10);
  ask(2, 16);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 5"));
}

TEST_F(Probing, ANeedLongAfterwardsHasAWaitOfItsOwn) {
  time_out();
  EXPECT_TRUE(waits_for(16, 10min));
}

TEST_F(Probing, SoHasAJobWhoseWaitWasRaised) {
  time_out();
  arbiter.set_terms(JobId{2}, terms_of({.wait = 1h}));
  EXPECT_TRUE(waits_for(16));
}

TEST_F(Probing, OtherJobsAndOtherGpusAreNotJudgedByIt) {
  time_out();
  add(3);
  ask(3, 16);
  hold(1, 20, 0, gpu1);
  ask(2, 16, gpu1);
  EXPECT_THAT(decide(), IsEmpty());
}

TEST_F(Probing, NorAreTheJobsOtherProcesses) {
  time_out();
  hold(2, 8);
  arbiter.add_client(ClientId{3}, JobId{2});
  ask(3, 8);
  EXPECT_THAT(decide(), IsEmpty());
}

TEST_F(Probing, ARequestWaitsForWhatAnotherProcessOfItsJobHasTakenSince) {
  time_out();
  arbiter.add_client(ClientId{3}, JobId{2});
  hold(3, 8);
  EXPECT_TRUE(waits_for(8));
}

TEST_F(Probing, InADeadlockItIsStillTheLowerPriorityThatFails) {
  time_out();
  arbiter.set_terms(JobId{1}, terms_of({.priority = -1}));
  hold(2, 10);
  ask(1, 4);
  EXPECT_THAT(decide(), IsEmpty());
  ask(2, 4);
  EXPECT_THAT(decide(), ElementsAre("deadlock 1"));
  end(1);
  EXPECT_THAT(decide(1s), ElementsAre("grant 2"));
}

TEST_F(Probing, ARequestThatWasWaitingAlreadyKeepsItsTime) {
  ask(2, 18);
  EXPECT_THAT(decide(), IsEmpty());
  time_out();
  EXPECT_THAT(decide(29s), IsEmpty());
}

}  // namespace
}  // namespace vrampool::test
