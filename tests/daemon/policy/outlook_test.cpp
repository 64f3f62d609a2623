// The free figure that job 2 is told, beside job 1.
#include "tests/daemon/policy/arbitration.hpp"

namespace vrampool::test {
namespace {

class FreeFigure : public Arbitration {
 protected:
  FreeFigure() {
    add(1);
    add(2);
  }

  // Job 1 has just allocated.
  void work(uint64_t held, uint64_t idle, uint64_t steps = 0) {
    hold(1, held, idle);
    const Signs signs{1_GiB * idle, ++allocations_, {.count = steps}};
    arbiter.on_signs(ClientId{1}, gpu0, signs, now);
  }
  uint64_t told(uint64_t client = 2, Duration later = 0s) {
    return arbiter.room(ClientId{client}, gpu0, now += later).count() >> 30;
  }

 private:
  uint64_t allocations_ = 0;
};

TEST_F(FreeFigure, ARunningNeighboursCacheIsNotFreeAndThatOfOneAtRestIs) {
  work(20, 15);
  EXPECT_EQ(told(2, 4s), 12);
  add(3);
  EXPECT_EQ(told(3, 1s), 27);
}

TEST_F(FreeFigure, ANeighbourThatGoesInStepsMayPauseForLonger) {
  work(20, 15, /*steps=*/5);
  EXPECT_EQ(told(2, 29s), 12);
  add(3);
  EXPECT_EQ(told(3, 1s), 27);
}

TEST_F(FreeFigure, WhatANeighbourHasHandedOnForNowIsNotFree) {
  work(20, 15, /*steps=*/5);
  answer_reclaim(1, 15);
  EXPECT_EQ(told(), 12);
}

TEST_F(FreeFigure, NorIsTheCacheOfOneThatWaits) {
  add(3);
  hold(3, 10);
  work(20, 15);
  answer_reclaim(1, 15);
  ask(1, 20);
  decide();
  EXPECT_EQ(told(2, 50s), 2);
}

TEST_F(FreeFigure, ItDoesNotRiseWhileTheAskerLoadsAndShowsThatAtOnce) {
  work(20, 0);
  EXPECT_EQ(told(), 12);
  work(20, 20);
  answer_reclaim(1, 20);
  hold(2, 4);
  EXPECT_EQ(told(2, 9min), 8);
  EXPECT_EQ(told(2, 1min), 28);
}

TEST_F(FreeFigure, ItRisesAtOnceWhenTheNeighbourTrimsOrEnds) {
  work(20, 15);
  EXPECT_EQ(told(), 12);
  answer_reclaim(1, 15);
  arbiter.on_trim(JobId{1}, gpu0);
  EXPECT_EQ(told(), 27);
  end(1);
  EXPECT_EQ(told(), 32);
}

TEST_F(FreeFigure, GuaranteesAndLimitsBoundIt) {
  add(3, {.limit = 20, .guarantee = 10});
  decide();
  EXPECT_EQ(told(2), 22);
  EXPECT_EQ(told(3), 20);
  work(22, 0);
  hold(3, 4);
  EXPECT_EQ(told(2), 0);
  EXPECT_EQ(told(3), 6);
}

}  // namespace
}  // namespace vrampool::test
