// The daemon is killed, stopped or replaced under running clients.
#include "tests/failure/raw_client.hpp"

namespace vrampool::test {
namespace {

const DaemonOptions small_pool{.capacity = "64m", .config = "wait = '30s'"};

TestClient::Options impatient(TestClient::Options options = {}) {
  options["wait"] = "0";
  return options;
}

void crash(Daemon& daemon) {
  daemon.kill();
  daemon.start();
}

[[nodiscard]] bool comes_back(const Daemon& daemon, const std::string& job) {
  return wait_until([&] {
    const auto clients = daemon.job(job).clients;
    return clients.size() == 1 && clients[0].connected;
  });
}

class Restart : public PoolTest {};

class RestartOn : public PoolTest, public testing::WithParamInterface<BackendKind> {
 protected:
  Daemon& start_small() {
    DaemonOptions options = small_pool;
    options.backend = GetParam();
    return start(options);
  }
};

INSTANTIATE_TEST_SUITE_P(, RestartOn, testing::Values(BackendKind::cuda, BackendKind::host),
                         [](const auto& kind) { return to_text(kind.param); });

TEST_P(RestartOn, AClientCarriesOnInWhatItHoldsAndDeclaresItToTheNextDaemon) {
  Daemon& daemon = start_small();
  TestClient a{daemon, {{"job", "a"}}};
  a.malloc(8_MiB);
  for (const int signal : {SIGKILL, SIGTERM}) {
    a.churn(32_MiB);
    daemon.process().signal(signal);
    daemon.process().wait();
    a.churn(16_MiB);
    a.step();
    a.must("trim 0");
    a.must("check");

    daemon.start();
    ASSERT_TRUE(comes_back(daemon, "a"));
    EXPECT_EQ(daemon.job("a").usage().held, 8_MiB);
    EXPECT_EQ(daemon.job("a").usage().live, 8_MiB);
  }
  a.malloc(56_MiB);
  a.quit();
}

TEST_P(RestartOn, NoByteOfAStoppedClientIsGrantedTwice) {
  Daemon& daemon = start_small();
  TestClient stopped{daemon, {{"job", "stopped"}}};
  stopped.malloc(24_MiB);
  stopped.churn(24_MiB);
  stopped.process().freeze();
  for (int round = 0; round < 3; ++round) {
    crash(daemon);
    EXPECT_EQ(daemon.job("stopped").usage().held, 48_MiB);
    EXPECT_FALSE(daemon.job("stopped").clients.at(0).connected);
    TestClient other{daemon, impatient()};
    other.malloc(16_MiB);
    EXPECT_TRUE(answers(other.try_malloc(2_MiB), Status::out_of_memory, {"stopped"}));
    other.quit();
  }

  // Chunks that an earlier daemon granted can be reclaimed like any others.
  TestClient other{daemon};
  other.start_malloc(40_MiB);
  stopped.process().signal(SIGCONT);
  EXPECT_TRUE(answers(other.receive(), Status::ok));
  stopped.quit();
  other.quit();
}

TEST_P(RestartOn, ClientsThatDieBeforeTheyComeBackAreNotCharged) {
  Daemon& daemon = start_small();
  TestClient early{daemon, {{"job", "early"}}};
  TestClient late{daemon, {{"job", "late"}}};
  early.malloc(32_MiB);
  late.malloc(32_MiB);
  early.must("fork");
  late.process().freeze();
  daemon.kill();
  early.process().signal(SIGKILL);
  ASSERT_EVENTUALLY(!early.process().running());
  daemon.start();
  EXPECT_EQ(daemon.job("early").name, "");
  EXPECT_EQ(daemon.held(), 32_MiB);

  TestClient next{daemon};
  next.start_malloc(64_MiB);
  late.process().kill();
  EXPECT_TRUE(answers(next.receive(), Status::ok));
}

TEST_F(Restart, ARequestToGrowWaitsForTheNextDaemon) {
  Daemon& daemon = start(small_pool);
  TestClient a{daemon};
  daemon.kill();
  a.start_malloc(8_MiB);
  EXPECT_FALSE(wait_until([&] { return a.has_answer(); }, 300ms));
  daemon.start();
  EXPECT_TRUE(answers(a.receive(), Status::ok));
  a.quit();
}

TEST_F(Restart, TheWaitForADaemonEndsAtTheJobsWaitOrOnCtrlCAndLosesNothing) {
  Daemon& daemon = start(small_pool);
  TestClient hasty{daemon, {{"job", "hasty"}, {"wait", "200ms"}}};
  TestClient patient{daemon, {{"job", "patient"}, {"wait", "1h"}}};
  hasty.malloc(8_MiB);
  patient.must("catch-sigint");
  daemon.kill();

  const TimePoint began = Clock::now();
  EXPECT_TRUE(answers(hasty.try_malloc(8_MiB), Status::no_daemon, {"wait", "stays usable"}));
  EXPECT_GE(Clock::now() - began, 200ms);
  patient.start_malloc(8_MiB);
  ASSERT_EVENTUALLY(patient.process().signal(SIGINT), patient.has_answer());
  EXPECT_TRUE(answers(patient.receive(), Status::interrupted));

  daemon.start();
  ASSERT_TRUE(comes_back(daemon, "hasty"));
  patient.malloc(8_MiB);
  hasty.malloc(8_MiB);
  EXPECT_EQ(daemon.held(), 24_MiB);
  hasty.quit();
}

TEST_F(Restart, ARequestThatWasQueuedIsQueuedAgain) {
  Daemon& daemon = start(small_pool);
  TestClient holder{daemon};
  TestClient waiter{daemon, {{"job", "waiter"}}};
  const Address block = holder.malloc(48_MiB);
  waiter.start_malloc(32_MiB);
  ASSERT_TRUE(daemon.job_becomes("waiter", "waiting"));
  crash(daemon);
  ASSERT_TRUE(daemon.job_becomes("waiter", "waiting"));
  holder.free(block);
  EXPECT_TRUE(answers(waiter.receive(), Status::ok));
}

// 40 MiB is 20 chunks here, so their fds take two messages.
TEST_F(Restart, AGrantThatIsCutOffAtAnyCallIsMadeGoodAndChargedOnce) {
  NEEDS_SIMULATION("stop a process inside a driver call");
  Daemon& daemon = start(small_pool);
  TestClient a{daemon, {{"job", "a"}}};
  a.malloc(8_MiB);
  using enum sim::Call;
  const std::vector<std::pair<sim::Call, int>> points{
      {create, 1},        {create, 20},        {export_handle, 1}, {export_handle, 17},
      {import_handle, 1}, {import_handle, 17}, {set_access, 1}};
  for (const auto& [call, nth] : points) {
    SCOPED_TRACE(text("call {}, number {}", static_cast<int>(call), nth));
    sim::Gate gate = daemon.machine().block(call, {.nth = nth});
    a.start_malloc(40_MiB);
    ASSERT_TRUE(gate.wait_for_callers());
    daemon.kill();
    // The client's calls stay blocked until it has told the next daemon what it holds.
    daemon.start();
    ASSERT_TRUE(comes_back(daemon, "a"));
    gate.release();

    const Answer answer = a.receive();
    ASSERT_TRUE(answers(answer, Status::ok));
    EXPECT_EQ(daemon.held(), 48_MiB);
    ASSERT_EVENTUALLY(Bytes{daemon.machine().bytes_in_use()} == 48_MiB);
    a.must("free " + answer.text);
    a.must("trim 0");
    ASSERT_EVENTUALLY(daemon.held() == 8_MiB);
  }
  a.quit();
}

TEST_F(Restart, AGrantThatAStoppedClientHasNotReadStaysCharged) {
  NEEDS_SIMULATION("stop a process inside a driver call");
  Daemon& daemon = start(small_pool);
  TestClient a{daemon, {{"job", "a"}}};
  sim::Gate gate = daemon.machine().block(sim::Call::create);
  a.start_malloc(16_MiB);
  ASSERT_TRUE(gate.wait_for_callers());
  a.process().freeze();
  gate.release();
  ASSERT_EVENTUALLY(metric(daemon.metrics(), "vrampool_device_grant_duration_seconds_count") == 1);

  // The fds in its socket are all that keeps the chunks alive.
  crash(daemon);
  EXPECT_EQ(Bytes{daemon.machine().bytes_in_use()}, 16_MiB);
  EXPECT_EQ(daemon.held(), 16_MiB);
  a.process().signal(SIGCONT);
  EXPECT_TRUE(answers(a.receive(), Status::ok));
  ASSERT_TRUE(comes_back(daemon, "a"));
  EXPECT_EQ(daemon.held(), 16_MiB);
  a.quit();
}

TEST_F(Restart, GuaranteesHoldBeforeTheirJobsComeBack) {
  Daemon& daemon = start(small_pool);
  const auto guaranteed = [](const char* commit) -> TestClient::Options {
    return {{"job", commit}, {"guarantee", "24m"}, {"commit", commit}};
  };
  TestClient lazy{daemon, guaranteed("lazy")};
  TestClient eager{daemon, guaranteed("eager")};
  eager.malloc(8_MiB);
  lazy.process().freeze();
  eager.process().freeze();
  crash(daemon);

  if (!real_driver()) {
    ASSERT_EVENTUALLY(Bytes{daemon.machine().bytes_in_use(0)} == 24_MiB);
  }
  TestClient other{daemon, impatient()};
  other.malloc(16_MiB);
  EXPECT_TRUE(answers(other.try_malloc(2_MiB), Status::out_of_memory));
  lazy.process().signal(SIGCONT);
  eager.process().signal(SIGCONT);
  lazy.malloc(24_MiB);
  eager.malloc(16_MiB);
  eager.quit();
}

TEST_F(Restart, WhatAnOperatorSetOutranksTheOptionsThatTheClientStartedWith) {
  Daemon& daemon = start(small_pool);
  TestClient a{daemon, {{"job", "a"}, {"limit", "48m"}}};
  ASSERT_TRUE(exits(daemon.cli({"set", "a", "--limit", "16m", "--priority", "3"}), 0));
  crash(daemon);
  a.malloc(16_MiB);
  EXPECT_TRUE(answers(a.try_malloc(2_MiB), Status::out_of_memory, {"limit"}));
  EXPECT_EQ(daemon.job("a").priority, 3);
}

TEST_F(Restart, TheHolderKeepsItsTurnAndTheQueueFormsAgain) {
  Daemon& daemon = start(small_pool);
  TestClient a{daemon, {{"job", "a"}, {"peak", "48m"}}};
  TestClient b{daemon, {{"job", "b"}, {"peak", "48m"}}};
  a.malloc(8_MiB);
  a.step();
  a.process().freeze();
  crash(daemon);
  EXPECT_EQ(daemon.job("a").devices.at(0).claim, 48_MiB);
  a.process().signal(SIGCONT);
  a.churn(40_MiB);

  b.start_malloc(48_MiB);
  ASSERT_TRUE(daemon.job_becomes("b", "queued"));
  crash(daemon);
  ASSERT_EVENTUALLY(a.step(), b.has_answer());
  EXPECT_TRUE(answers(b.receive(), Status::ok));
  EXPECT_EQ(daemon.job("a").devices.at(0).claim, 0_B);
  EXPECT_EQ(daemon.job("b").devices.at(0).claim, 48_MiB);
  a.quit();
}

TEST_F(Restart, APeakIsLearnedAcrossRestartsAndThenKept) {
  Daemon& daemon = start(small_pool);
  TestClient a{daemon, {{"job", "a"}, {"peak", "auto"}}};
  a.churn(16_MiB);
  for (const uint64_t steps : {5, 10}) {
    ASSERT_TRUE(comes_back(daemon, "a"));
    EXPECT_EQ(daemon.job("a").devices.at(0).claim, 64_MiB);
    // An answer shows that the client has seen this daemon, and so will send it its steps.
    a.must("room 0");
    for (int step = 0; step < 5; ++step) a.step();
    ASSERT_EVENTUALLY(daemon.job("a").steps == steps);
    crash(daemon);
  }
  EXPECT_EQ(daemon.job("a").devices.at(0).claim, 24_MiB);
  a.churn(20_MiB);
  a.step();
  ASSERT_EVENTUALLY(daemon.job("a").devices.at(0).claim == 30_MiB);
}

TEST_F(Restart, JobsKeepTheirAgeWhateverOrderTheyComeBackIn) {
  Daemon& daemon = start(small_pool);
  TestClient elder{daemon, {{"job", "elder"}}};
  TestClient younger{daemon, {{"job", "younger"}}};
  elder.malloc(32_MiB);
  younger.malloc(32_MiB);
  elder.process().freeze();
  crash(daemon);
  younger.start_malloc(8_MiB);
  ASSERT_TRUE(daemon.job_becomes("younger", "waiting"));
  elder.process().signal(SIGCONT);
  elder.start_malloc(8_MiB);
  EXPECT_TRUE(answers(younger.receive(), Status::out_of_memory));
  younger.quit();
  EXPECT_TRUE(answers(elder.receive(), Status::ok));
}

TEST_F(Restart, AJobsNameIsNotGivenOutAgainThoughItsClientHadNoLockYet) {
  Daemon& daemon = start(small_pool);
  const auto new_name = [&] {
    const RawClient client{daemon};
    return value_of(client.call(client.joining("")).expect<wire::JoinedT>())->job;
  };
  EXPECT_EQ(new_name(), "job-1");
  crash(daemon);
  crash(daemon);
  EXPECT_EQ(new_name(), "job-2");
}

TEST_F(Restart, ASmallerPoolTakesNothingAwayAndGrantsNothingUntilItFits) {
  Daemon& daemon = start({.capacity = "", .config = "capacity = '64m'"});
  TestClient a{daemon, {{"job", "a"}}};
  const Address block = a.malloc(48_MiB);
  daemon.write_config("capacity = '32m'");
  crash(daemon);
  ASSERT_TRUE(comes_back(daemon, "a"));
  EXPECT_EQ(daemon.held(), 48_MiB);
  TestClient b{daemon, impatient()};
  EXPECT_TRUE(answers(b.try_malloc(2_MiB), Status::out_of_memory));
  a.free(block);
  b.malloc(32_MiB);
}

TEST_F(Restart, APoolThatHasGrownServesABlockLargerThanItWas) {
  Daemon& daemon = start({.capacity = "", .config = "capacity = '16m'"});
  TestClient a{daemon};
  a.churn(8_MiB);
  daemon.write_config("capacity = '64m'");
  daemon.process().signal(SIGHUP);
  ASSERT_EVENTUALLY(daemon.device().capacity == 64_MiB);
  a.churn(48_MiB);

  daemon.write_config("capacity = '256m'");
  daemon.kill();
  a.start_malloc(200_MiB);
  daemon.start();
  EXPECT_TRUE(answers(a.receive(), Status::ok));
  a.quit();
}

TEST_F(Restart, AGpuThatLeavesThePoolAndReturnsIsChargedAgain) {
  NEEDS_SIMULATION("promise a second GPU");
  Daemon& daemon = start(small_pool);
  TestClient a{daemon, {{"job", "a"}}};
  a.malloc(16_MiB, 1);
  daemon.write_config("devices = [0]");
  crash(daemon);
  a.malloc(8_MiB, 0);
  EXPECT_TRUE(answers(a.try_malloc(8_MiB, 1), Status::not_found, {"not in the pool"}));

  daemon.write_config("");
  crash(daemon);
  a.malloc(8_MiB, 1);
  EXPECT_EQ(daemon.device(1).usage.held, 24_MiB);
  a.quit();
}

}  // namespace
}  // namespace vrampool::test
