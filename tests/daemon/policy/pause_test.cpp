// Who is paused, and when a paused job wakes.
#include <random>

#include "tests/daemon/policy/arbitration.hpp"

namespace vrampool::test {
namespace {

using policy::Sleepers;
using Phase = Sleeper::Phase;

class Pausing : public Arbitration {
 protected:
  void SetUp() override { arbiter.set_pause_rules({.after = 10s, .capacity = 100_GiB}); }

  // It holds `held` on the first device.
  void add_idle(uint64_t job, uint64_t held, Duration idle_for, const Options& options) {
    add(job, options);
    hold(job, held);
    sleepers[job] = {
        .staying = {0_B, 0_B, 0_B}, .host = 1_GiB * held, .idle_since = now - idle_for};
    show(job, Phase::awake);
  }
  void add_idle(uint64_t job, uint64_t held, Duration idle_for = 1min) {
    add_idle(job, held, idle_for, {});
  }
  void show(uint64_t job, Phase phase) {
    sleepers[job].phase = phase;
    arbiter.set_sleeper(JobId{job}, sleepers[job]);
  }
  void finish_pause(uint64_t job) {
    for (const DeviceId device : {gpu0, gpu1}) hold(job, 0, 0, device);
    show(job, Phase::away);
    arbiter.on_asleep(JobId{job}, now);
  }
  void wake(uint64_t job, uint64_t first, uint64_t second = 0, uint64_t awaited = 0) {
    arbiter.on_wake(
        {JobId{job}, now, {1_GiB * first, 1_GiB * second, 0_B}, {1_GiB * awaited, 0_B, 0_B}});
  }

  std::map<uint64_t, Sleeper> sleepers;
};

TEST_F(Pausing, TheLowestPriorityGoesFirstThenTheLongestIdle) {
  add_idle(1, 10, 1h);
  add_idle(2, 10, 20s, {.priority = -1});
  add_idle(3, 10, 2h);
  add(4);
  ask(4, 14);
  EXPECT_THAT(decide(), ElementsAre("pause 2 for 4", "pause 3 for 4"));
  EXPECT_THAT(decide(), IsEmpty());
  finish_pause(2);
  finish_pause(3);
  EXPECT_THAT(decide(), ElementsAre("grant 4"));
}

TEST_F(Pausing, IdleChunksComeFirst) {
  add_idle(1, 16);
  add(2);
  hold(2, 16, 8);
  add(3);
  ask(3, 6);
  EXPECT_THAT(decide(), ElementsAre("reclaim 2: 7"));
}

TEST_F(Pausing, NobodyGoesWhileTheRequestWouldStillNotFit) {
  add_idle(1, 10);
  add_idle(2, 10, 1s);
  add_idle(3, 12);
  sleepers[3].staying[0] = 9_GiB;
  show(3, Phase::awake);
  add(4);
  ask(4, 14);
  EXPECT_THAT(decide(), IsEmpty());
  EXPECT_THAT(decide(9s), ElementsAre("pause 1 for 4", "pause 2 for 4"));
}

TEST_F(Pausing, AGuaranteeAJobThatHasJustWokenAndOneWithNoRoomOnTheHostStay) {
  add_idle(1, 10, 1h, {.guarantee = 1});
  ASSERT_THAT(decide(), ElementsAre("admit 1"));
  add_idle(2, 10);
  sleepers[2].spared_until = now + 30s;
  show(2, Phase::awake);
  add_idle(3, 12);
  arbiter.set_pause_rules({.after = 10s, .capacity = 11_GiB});
  add(4);
  ask(4, 8);
  EXPECT_THAT(decide(29s), IsEmpty());
  EXPECT_THAT(decide(1s), ElementsAre("pause 2 for 4"));
}

TEST_F(Pausing, ARequestWithNoWaitSeesAPauseOutButNotOneThatHasStalled) {
  add_idle(1, 30);
  add(2, {.wait = 0s});
  ask(2, 20);
  EXPECT_THAT(decide(), ElementsAre("pause 1 for 2"));
  EXPECT_THAT(decide(5min), IsEmpty());
  EXPECT_TRUE(arbiter.sleepers().counts_on(JobId{1}));
  show(1, Phase::away);
  EXPECT_THAT(decide(), ElementsAre("timeout 2"));
  EXPECT_FALSE(arbiter.sleepers().counts_on(JobId{1}));
}

TEST_F(Pausing, AJobThatHasJustWokenGoesRatherThanARequestFails) {
  add_idle(1, 30);
  sleepers[1].spared_until = now + 1h;
  show(1, Phase::awake);
  add(2);
  ask(2, 20);
  EXPECT_THAT(decide(59s), IsEmpty());
  EXPECT_THAT(decide(1s), ElementsAre("pause 1 for 2"));
}

TEST_F(Pausing, ARequestWithNoWaitGetsItsPauseAfterAnothersLongOne) {
  add_idle(1, 16, 1h);
  add_idle(2, 16);
  for (const uint64_t job : {3, 4}) {
    add(job, {.wait = 0s});
    ask(job, 14);
  }
  EXPECT_THAT(decide(), ElementsAre("pause 1 for 3"));
  EXPECT_THAT(decide(1min), IsEmpty());
  finish_pause(1);
  EXPECT_THAT(decide(), ElementsAre("grant 3", "pause 2 for 4"));
}

TEST_F(Pausing, AUsersIdleJobMakesRoomUnderTheirCap) {
  add_idle(1, 8, 1min, {.user = 7, .user_limit = 10});
  add_idle(2, 8, 1h, {.user = 8});
  add(3, {.user = 7, .user_limit = 10});
  ask(3, 8);
  EXPECT_THAT(decide(), ElementsAre("pause 1 for 3"));
  EXPECT_THAT(decide(1h), IsEmpty());
  finish_pause(1);
  EXPECT_THAT(decide(), ElementsAre("grant 3"));
}

TEST_F(Pausing, AJobIsNotPausedForAContextBesideWhichItCouldNotWake) {
  add_idle(1, 30, 1h);
  add_idle(2, 2);
  arbiter.set_card(gpu0, {.left = 32_GiB, .context = 3_GiB});
  add(3);
  arbiter.on_start({.ticket = ticket(3), .client = ClientId{3}, .devices = {gpu0}, .since = now});
  EXPECT_THAT(decide(), IsEmpty());
  arbiter.set_card(gpu0, {.left = 32_GiB, .context = 2_GiB});
  EXPECT_THAT(decide(), ElementsAre("pause 1 for 3"));
}

TEST_F(Pausing, AJobThatWakesHasATrainerYieldAndIsGivenNoTurnItself) {
  for (const uint64_t job : {1, 2}) {
    add_idle(job, job == 1 ? 2 : 24, 0s);
    Terms terms = terms_of({});
    terms.courtesy = true;
    arbiter.set_terms(JobId{job}, terms);
  }
  for (int step = 0; step < 5; ++step) {
    now += 1s;
    arbiter.on_step(ClientId{1}, 1_GiB, 2_GiB, false, now);
    arbiter.on_step(ClientId{2}, 1_GiB, 24_GiB, false, now);
  }
  arbiter.on_asleep(JobId{1}, now);
  wake(1, 20);
  decide();
  EXPECT_THAT(arbiter.decide(now), ElementsAre(testing::VariantWith<action::Yield>(
                                       testing::FieldsAre(ClientId{2}, true, testing::_))));
  EXPECT_THAT(arbiter.turn_holders(gpu0), ElementsAre(ClientId{2}));
}

TEST_F(Pausing, ADeadlockPausesWhoeverAllowsItAndFailsOneOnlyIfThatFails) {
  add_idle(1, 12, 0s, {.priority = 1});
  add(2);
  hold(2, 12);
  ask(1, 12);
  ask(2, 12);
  EXPECT_THAT(decide(), ElementsAre("pause 1 for 2"));
  EXPECT_THAT(decide(1s), IsEmpty());
  sleepers[1].unable_until = now + 10s;
  show(1, Phase::awake);
  EXPECT_THAT(decide(), ElementsAre("deadlock 2"));
}

TEST_F(Pausing, AJobThatWaitsIsNotPausedForALowerPriority) {
  add_idle(1, 10, 1min, {.priority = 1});
  add(2);
  hold(2, 20);
  add(3);
  ask(1, 20);
  ask(3, 8);
  EXPECT_THAT(decide(), IsEmpty());
}

TEST_F(Pausing, AJobWakesOnAllItsGpusAtOnceAndTheRoomIsThenItsOwn) {
  add_idle(1, 0);
  finish_pause(1);
  add(2, {.wait = 0s});
  hold(2, 20, 0, gpu1);
  wake(1, 20, 20);
  EXPECT_THAT(decide(1h), IsEmpty());
  EXPECT_EQ(arbiter.ledger().device(gpu0).free(), 32_GiB);
  hold(2, 0, 0, gpu1);
  EXPECT_THAT(decide(), ElementsAre("wake 1"));
  ask(2, 20);
  EXPECT_THAT(decide(), ElementsAre("timeout 2"));
  arbiter.end_wake(JobId{1});
  EXPECT_EQ(arbiter.ledger().device(gpu1).free(), 32_GiB);
}

TEST_F(Pausing, AProcessThatWakesFirstDoesNotGrowIntoTheRoomOfItsSiblings) {
  add_idle(1, 0);
  finish_pause(1);
  wake(1, 20);
  EXPECT_THAT(decide(), ElementsAre("wake 1"));
  ask(1, 4);
  ask(1, 4, gpu0, /*wait=*/false);
  EXPECT_THAT(decide(1h), ElementsAre("full 1: 0"));
  hold(1, 20);
  arbiter.on_awake(JobId{1}, now, now);
  EXPECT_THAT(decide(), ElementsAre("grant 1"));
}

TEST_F(Pausing, AWakingPausesNobodyUnlessThatMakesRoomOnAllItsGpus) {
  add_idle(1, 0);
  finish_pause(1);
  add_idle(2, 20);
  add(3);
  hold(3, 20, 0, gpu1);
  wake(1, 20, 20);
  EXPECT_THAT(decide(), IsEmpty());
  end(3);
  EXPECT_THAT(decide(), ElementsAre("pause 2 for 1"));
}

TEST_F(Pausing, ItWaitsForItsRequestTooUntilNobodyIsLeftWhoCouldMakeThatRoom) {
  arbiter.set_capacity(gpu0, 32_GiB, 28_GiB);
  add_idle(1, 0);
  finish_pause(1);
  add(2);
  hold(2, 10);
  wake(1, 10, 0, /*awaited=*/20);
  EXPECT_THAT(decide(), IsEmpty());
  end(2);
  EXPECT_THAT(decide(), ElementsAre("wake 1"));
  EXPECT_EQ(arbiter.ledger().job_on(JobId{1}, gpu0).charge(), 10_GiB);
}

TEST_F(Pausing, UnderAUsersCapItTakesThePlaceOfTheUsersOwnIdleJob) {
  add_idle(1, 0, 0s, {.user = 7, .user_limit = 10});
  finish_pause(1);
  add_idle(2, 8, 1min, {.user = 7, .user_limit = 10});
  add_idle(3, 8, 1h, {.user = 8});
  wake(1, 8);
  EXPECT_THAT(decide(), ElementsAre("pause 2 for 1"));
  finish_pause(2);
  EXPECT_THAT(decide(), ElementsAre("wake 1"));
}

TEST(ChoiceOfSleepers, IsEnoughFitsTheHostAndHasNobodyToSpare) {
  std::mt19937_64 random{1};
  for (int round = 0; round < 20'000; ++round) {
    std::vector<Sleepers::Offer> offers(random() % 7);
    Bytes all_gain;
    Bytes all_host;
    for (uint64_t job = 0; Sleepers::Offer & offer : offers) {
      offer = {JobId{++job}, static_cast<int>(random() % 3), TimePoint{1s * (random() % 5)},
               Bytes{random() % 10}, Bytes{random() % 10}};
      all_gain += offer.gain;
      all_host += offer.host;
    }
    const Bytes missing{1 + random() % 25};
    const Bytes room{random() % 50};
    const auto chosen = Sleepers::choose(offers, missing, room);
    if (chosen.empty()) {
      ASSERT_TRUE(all_gain < missing || all_host > room) << round;
      for (const auto& offer : offers) ASSERT_FALSE(offer.gain >= missing && offer.host <= room);
      continue;
    }
    Bytes gain;
    Bytes host;
    for (const auto& offer : chosen)
      std::tie(gain, host) = std::pair{gain + offer.gain, host + offer.host};
    ASSERT_TRUE(gain >= missing && host <= room) << round;
    for (const auto& offer : chosen) ASSERT_TRUE(gain - offer.gain < missing) << round;
  }
}

}  // namespace
}  // namespace vrampool::test
