// Jobs that take turns. A turn lasts 2 s, so these are the slowest tests.
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

// Two floors of 8 MiB and one peak of 48 MiB fit. Two peaks do not.
class Turns : public PoolTest {
 protected:
  void SetUp() override { daemon_ = &start({.capacity = "64m", .config = "wait = '0s'"}); }
  Daemon& daemon() const { return *daemon_; }

  static TestClient::Options trainer(const std::string& name) {
    return {{"job", name}, {"peak", "48m"}};
  }

  // Runs steps until `done`.
  static void train(TestClient& client, const std::function<bool()>& done) {
    ASSERT_TRUE(wait_until([&] {
      if (done()) return true;
      client.step();
      return false;
    }));
  }

 private:
  Daemon* daemon_ = nullptr;
};

TEST_F(Turns, TheFirstGrowthQueuesPastTheJobsWaitUntilTheHolderEndsAStep) {
  TestClient a{daemon(), trainer("a")};
  TestClient b{daemon(), trainer("b")};
  a.malloc(8_MiB);
  a.churn(40_MiB);
  a.step();
  EXPECT_EQ(daemon().job("a").devices.at(0).claim, 48_MiB);
  b.start_malloc(8_MiB);
  ASSERT_TRUE(daemon().job_becomes("b", "queued"));
  EXPECT_TRUE(mentions(daemon().job("b").blocker, {"'a'"}));
  EXPECT_TRUE(mentions(daemon().cli({"status"}).out, {"in turn", "b, queued for"}));

  train(a, [&] { return b.has_answer(); });
  EXPECT_TRUE(answers(b.receive(), Status::ok));
  b.malloc(40_MiB);
  EXPECT_LE(daemon().job("a").usage().held, 16_MiB);
  a.step();  // never blocks, though it has no turn

  a.start_malloc(40_MiB);
  ASSERT_TRUE(daemon().job_becomes("a", "queued"));
  b.process().kill();
  EXPECT_TRUE(answers(a.receive(), Status::ok));
  EXPECT_EQ(daemon().job("a").devices.at(0).activity.turns, 2);
  a.quit();
}

using Handovers = PoolTest;

TEST_F(Handovers, TakeFewChunksAndLengthenTurnsByWhatTheDriverCharges) {
  NEEDS_SIMULATION("slow the driver down");
  Daemon& daemon = start({.capacity = "768m"});
  std::array<TestClient, 2> jobs{TestClient{daemon, {{"job", "a"}, {"peak", "512m"}}},
                                 TestClient{daemon, {{"job", "b"}, {"peak", "512m"}}}};
  const auto hand_over = [&](TestClient& from, TestClient& to) {
    to.start_malloc(512_MiB);
    EXPECT_TRUE(wait_until([&] { return from.step(), to.has_answer(); }));
    to.free(std::stoull(to.receive().text));
  };
  jobs[0].churn(512_MiB);
  EXPECT_GT(daemon.machine().calls(sim::Call::map), 64);
  hand_over(jobs[0], jobs[1]);

  // Of the 256 MiB that the GPU can spare, a chunk takes half of the job's share.
  const auto slow = daemon.machine().delay(sim::Call::export_handle, 2ms);
  const auto slow_too = daemon.machine().delay(sim::Call::import_handle, 2ms);
  const TimePoint asked_at = Clock::now();
  const int64_t before = daemon.machine().calls(sim::Call::map);
  hand_over(jobs[1], jobs[0]);
  EXPECT_EQ(daemon.machine().calls(sim::Call::map) - before, 8);
  hand_over(jobs[0], jobs[1]);
  EXPECT_GE(Clock::now() - asked_at, 1s + 150 * 8 * 4ms);
}

TEST_F(Turns, WithRoomForAllAllRun) {
  TestClient a{daemon(), {{"job", "a"}, {"peak", "50%"}}};
  TestClient b{daemon(), {{"job", "b"}, {"peak", "50%"}}};
  a.malloc(2_MiB);
  b.malloc(32_MiB);
  a.malloc(30_MiB);
  EXPECT_EQ(daemon().job("a").devices.at(0).activity.turns, 1);
  EXPECT_EQ(daemon().job("b").devices.at(0).activity.turns, 1);
}

TEST_F(Turns, AJobThatNeverMarksAStepLosesItsTurnAndKeepsItsLiveBytes) {
  TestClient silent{daemon(), trainer("silent")};
  TestClient next{daemon(), trainer("next")};
  silent.malloc(8_MiB);
  silent.churn(40_MiB);
  next.malloc(48_MiB);
  EXPECT_EQ(daemon().job("silent").devices.at(0).claim, 0_B);
  silent.quit();
}

TEST_F(Turns, AJobStoppedInItsTurnDoesNotHoldUpTheOthers) {
  TestClient stopped{daemon(), trainer("stopped")};
  TestClient next{daemon(), trainer("next")};
  stopped.malloc(8_MiB);
  stopped.process().freeze();
  next.malloc(48_MiB);

  stopped.process().signal(SIGCONT);
  stopped.start_malloc(40_MiB);
  ASSERT_TRUE(daemon().job_becomes("stopped", "queued"));
  next.quit();
  EXPECT_TRUE(answers(stopped.receive(), Status::ok));
  stopped.quit();
}

TEST_F(Turns, APlainJobAndAJobPastItsPeakGetOnlyWhatNobodyClaims) {
  TestClient a{daemon(), trainer("a")};
  TestClient plain{daemon()};
  a.malloc(8_MiB);
  plain.malloc(8_MiB);
  a.malloc(48_MiB);
  EXPECT_TRUE(answers(a.try_malloc(2_MiB), Status::out_of_memory));
  a.quit();

  TestClient b{daemon(), trainer("b")};
  b.malloc(2_MiB);
  plain.malloc(8_MiB);
  EXPECT_TRUE(answers(plain.try_malloc(2_MiB), Status::out_of_memory));
  b.malloc(46_MiB);
}

TEST_F(Turns, AnAutoPeakClaimsAllForTenStepsAndThenHalfAgainItsHighest) {
  TestClient a{daemon(), {{"job", "a"}, {"peak", "auto"}}};
  a.churn(16_MiB);
  for (int step = 0; step < 9; ++step) a.step();
  ASSERT_EVENTUALLY(daemon().job("a").steps == 9);
  EXPECT_EQ(daemon().job("a").devices.at(0).claim, 64_MiB);
  a.step();
  ASSERT_EVENTUALLY(daemon().job("a").devices.at(0).claim == 24_MiB);
}

TEST_F(Turns, AreRefusedToAJobWithSeveralClientsOrGpus) {
  TestClient first{daemon(), trainer("ranks")};
  first.malloc(2_MiB);
  TestClient second{daemon().environment() + Words{"VRAMPOOL_JOB=ranks"}};
  Answer answer = second.ask("connect");
  if (answer.status == Status::ok) answer = second.try_malloc(2_MiB);
  EXPECT_NE(answer.status, Status::ok);
  EXPECT_TRUE(mentions(answer.text, {"peak", "guarantee"}));

  NEEDS_GPUS(daemon(), 2);
  answer = first.try_malloc(2_MiB, 1);
  EXPECT_NE(answer.status, Status::ok);
  EXPECT_TRUE(mentions(answer.text, {"peak", "guarantee"}));
}

TEST_F(Turns, WorkThroughRun) {
  const std::string trace = daemon().folder().write("trace", "a 0 4194304 0\ns\na 1 1 0\n");
  const auto run = daemon().start_cli({"run", "--job", "a", "--peak", "48m", "--",
                                       program("vrampool"), "replay", trace, "--step-time", "1h"});
  ASSERT_EVENTUALLY(daemon().job("a").usage().held == 4_MiB);
  EXPECT_EQ(daemon().job("a").devices.at(0).claim, 48_MiB);
}

TEST_F(Turns, MakeSurplusJobsQueueAndNotDie) {
  TestClient resident{daemon(), trainer("resident")};
  TestClient surplus{daemon(), trainer("surplus")};
  TestClient modest{daemon(), {{"job", "modest"}, {"peak", "24m"}}};
  resident.malloc(32_MiB);
  resident.step();
  surplus.start_malloc(8_MiB);
  ASSERT_TRUE(daemon().job_becomes("surplus", "queued"));
  modest.start_malloc(24_MiB);

  train(resident, [&] { return modest.has_answer(); });
  EXPECT_TRUE(answers(modest.receive(), Status::ok));
  EXPECT_EQ(daemon().job("surplus").state.name, "queued");
  resident.quit();
  modest.quit();
  EXPECT_TRUE(answers(surplus.receive(), Status::ok));
}

}  // namespace
}  // namespace vrampool::test
