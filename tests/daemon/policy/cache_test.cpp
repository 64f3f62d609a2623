// When a segment that nobody has open is dropped, and which.
#include "tests/daemon/policy/arbitration.hpp"
#include "tests/daemon/policy/plans.hpp"

namespace vrampool::test {
namespace {

class Cached : public OnACard {
 protected:
  void cache(uint64_t segment, uint64_t held, Duration unused_for, uid_t user = 0) {
    add(segment, {.user = user});
    Terms terms = terms_of({});
    terms.named = true;
    arbiter.set_terms(JobId{segment}, terms);
    hold(segment, held);
    arbiter.set_cached(JobId{segment}, now - unused_for);
  }
};

TEST_F(Cached, TheLongestUnusedGoFirstAndNoMoreThanTheRequestNeeds) {
  cache(11, 8, 1min);
  cache(12, 8, 3min);
  cache(13, 8, 2min);
  add(1, {.wait = 0s});
  ask(1, 20);
  ASSERT_THAT(decide(), ElementsAre("drop 12", "drop 13"));
  end(12);
  end(13);
  EXPECT_THAT(decide(), ElementsAre("grant 1"));
}

TEST_F(Cached, NoneGoesForARequestThatWouldStillNotFit) {
  cache(11, 8, 1min);
  add(1);
  hold(1, 20);
  add(2, {.wait = 0s});
  ask(2, 13);
  EXPECT_THAT(decide(), ElementsAre("timeout 2"));
}

TEST_F(Cached, OneThatIsOpenAgainStays) {
  cache(11, 30, 1min);
  arbiter.set_cached(JobId{11}, std::nullopt);
  add(1, {.priority = 100, .wait = 0s});
  ask(1, 8);
  EXPECT_THAT(decide(), ElementsAre("timeout 1"));
}

TEST_F(Cached, IdleChunksGoFirstAndASlowDonorIsWaitedForOnlyAMoment) {
  cache(11, 16, 1min);
  add(1);
  hold(1, 16, 16);
  add(2, {.wait = 0s});
  ask(2, 8);
  EXPECT_THAT(decide(), ElementsAre("reclaim 1: 9"));
  EXPECT_THAT(decide(900ms), IsEmpty());
  ASSERT_THAT(decide(100ms), ElementsAre("drop 11"));
  end(11);
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
}

TEST_F(Cached, ADonorThatOnlyPromisesFailsNoRequest) {
  cache(11, 16, 1min);
  add(1);
  hold(1, 16, 16);
  add(2, {.wait = 0s});
  ask(2, 8);
  for (int i = 0; i < 4; ++i) {
    ASSERT_THAT(decide(), ElementsAre(testing::StartsWith("reclaim 1")));
    now += reclaim_patience / 4;
    answer_reclaim(1, 1);
  }
  EXPECT_THAT(decide(), ElementsAre("drop 11"));
}

TEST_F(Cached, WhileTheDriverFreesOneNoOtherGoesAndTheRequestStands) {
  cache(11, 10, 2min);
  cache(12, 2, 1min);
  add(1);
  hold(1, 20, 5);
  add(2, {.wait = 0s});
  ask(2, 15);
  ASSERT_THAT(decide(), ElementsAre("drop 11", "reclaim 1: 5"));
  end(11);
  measure(0, {.returning = 10_GiB});
  EXPECT_THAT(decide(10ms), IsEmpty());
  answer_reclaim(1, 5);
  EXPECT_THAT(decide(3s), IsEmpty());
  measure(0);
  EXPECT_THAT(decide(), ElementsAre("grant 2"));
}

TEST_F(Cached, UnderAUsersCapOnlyTheirOwnGo) {
  cache(11, 8, 2min, /*user=*/1);
  cache(12, 8, 1min, /*user=*/2);
  add(1, {.user = 2, .user_limit = 10});
  ask(1, 4);
  EXPECT_THAT(decide(), ElementsAre("drop 12"));
}

TEST_F(Cached, OneGoesForAGuaranteeAndCountsAsFreeUntilThen) {
  cache(11, 20, 1min);
  add(1);
  EXPECT_EQ(arbiter.room(ClientId{1}, gpu0, now), 32_GiB);
  add(2, {.guarantee = 16});
  ASSERT_THAT(decide(), ElementsAre("drop 11"));
  end(11);
  EXPECT_THAT(decide(), ElementsAre("admit 2"));
}

TEST_F(Cached, OneGoesForTheHeadroomAndNotForSpareRoom) {
  cache(11, 31, 1min);
  EXPECT_THAT(decide(), IsEmpty());
  measure(2);
  EXPECT_THAT(decide(), ElementsAre("drop 11"));
}

TEST_F(Cached, OneGoesForAContextOnlyIfTheCardHasNoRoomForThat) {
  cache(11, 26, 1min);
  for (const uint64_t job : {1, 2, 3}) add(job);
  start(1);
  start(2);
  EXPECT_THAT(decide(), ElementsAre("begin 1", "begin 2"));
  start(3, {gpu0, gpu1});
  ASSERT_THAT(decide(), ElementsAre("drop 11"));
  end(11);
  EXPECT_THAT(decide(), ElementsAre("begin 3"));
}

TEST_F(Cached, NoneGoesForCommandsThatHaveYetToTurnToAGpu) {
  cache(11, 30, 1min);
  for (const uint64_t job : {1, 2, 3}) {
    add(job);
    start(job, {gpu0}, /*launcher=*/true);
    EXPECT_THAT(decide(), ElementsAre(text("begin {}", job)));
  }
  arbiter.add_client(ClientId{4}, JobId{1});
  start(4);
  EXPECT_THAT(decide(), ElementsAre("begin 4"));
}

TEST_F(Cached, NoneGoesForASegmentThatAnotherOfItsGpusCannotHold) {
  cache(11, 30, 1min);
  add(1);
  hold(1, 30, 0, gpu1);
  add(2);
  add(3);
  for (const DeviceId device : {gpu0, gpu1}) {
    arbiter.on_request({ticket(2), ClientId{2}, device, 8_GiB, true, ClientId{3}}, now);
  }
  EXPECT_THAT(decide(), IsEmpty());
  end(1);
  EXPECT_THAT(decide(), testing::UnorderedElementsAre("drop 11", "grant 2"));
}

TEST_F(Cached, AGuaranteeOutlastsADriverThatDoesNotFreeAndThenGetsOne) {
  cache(11, 16, 1min);
  measure(0, {.returning = 14_GiB});
  add(1);
  arbiter.on_admission({ticket(1), JobId{1}, terms_of({.guarantee = 12}), now, now});
  EXPECT_THAT(decide(), IsEmpty());
  EXPECT_THAT(decide(release_lag - 1s), IsEmpty());
  measure(0, {.returning = 14_GiB, .overdue = true});
  EXPECT_THAT(decide(1s), ElementsAre("drop 11"));
}

// ---- Histories

void fill_with_caches(World& world, Dice& dice, DeviceId device, Bytes room) {
  for (Bytes size; (size = std::min(room, dice.mib(20, 600))); room -= size) {
    world.add_cache(device, size, /*user=*/dice.from(0, 1));
  }
}

TEST(Caches, AnyMixOfJobsKeepsTheInvariantsAndEnds) {
  for_seeds(40, [&](uint64_t seed, Dice& dice) {
    const int devices = dice.from(1, 3);
    World world{std::vector<Bytes>(devices, 1200_MiB), seed, 100_MiB, 20_MiB};
    for (const DeviceId id : device_ids(devices)) fill_with_caches(world, dice, id, 1200_MiB);
    for (int job = dice.from(2, 8); job > 0; --job) {
      world.add(with_any_start(any_job(dice, devices), dice));
    }
    add_any_surroundings(world, dice, devices);
    for (const Outcome& outcome : world.run(1h)) EXPECT_GT(outcome.ended_at, 0s);
  });
}

TEST(Caches, JobsThatWouldAllFitWithoutThemAllFinish) {
  for_seeds(60, [&](uint64_t seed, Dice& dice) {
    const int jobs = dice.from(1, 4);
    World world{{2000_MiB}, seed, 100_MiB, 20_MiB};
    fill_with_caches(world, dice, gpu0, 2000_MiB);
    for (int job = 0; job < jobs; ++job) {
      Plan plan = with_any_start(any_trainer(dice, 2000 / jobs - 100), dice);
      if (dice.one_in(2)) plan = bare(plan);
      if (dice.one_in(2)) plan.wait = 0s;
      world.add(plan);
    }
    EXPECT_EQ(finished(world.run(1h)), jobs);
  });
}

}  // namespace
}  // namespace vrampool::test
