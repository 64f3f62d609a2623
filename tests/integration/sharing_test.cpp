// A full GPU: reclaim, limits, guarantees, priorities, waiting, and the errors.
#include "tests/support/fixture.hpp"

namespace vrampool::test {
namespace {

// No test here ends by a wait running out, unless it sets its own.
const DaemonOptions small{.capacity = "64m", .config = "wait = '1h'"};

using Reclaim = PoolTest;

TEST_F(Reclaim, TakesIdleChunksFromASleepingNeighbourEvenForAJobThatDoesNotWait) {
  Daemon& daemon = start(small);
  TestClient sleeper{daemon, {{"job", "sleeper"}}};
  sleeper.malloc(8_MiB);
  sleeper.churn(56_MiB);
  TestClient asker{daemon, {{"wait", "0"}}};
  asker.malloc(56_MiB);

  EXPECT_EQ(daemon.job("sleeper").usage().held, 8_MiB);
  EXPECT_EQ(daemon.job("sleeper").devices.at(0).activity.reclaimed, 56_MiB);
  sleeper.quit();
  asker.quit();
}

TEST_F(Reclaim, LeavesNeighboursAloneWhileThereIsFreeCapacity) {
  Daemon& daemon = start(small);
  TestClient neighbour{daemon, {{"job", "neighbour"}}};
  neighbour.churn(32_MiB);
  TestClient{daemon}.malloc(32_MiB);
  EXPECT_EQ(daemon.job("neighbour").usage().held, 32_MiB);
}

TEST_F(Reclaim, TakesFromTheLowestPriorityFirst) {
  Daemon& daemon = start(small);
  TestClient high{daemon, {{"job", "high"}}};
  TestClient low{daemon, {{"job", "low"}, {"priority", "-1"}}};
  high.churn(40_MiB);
  low.churn(24_MiB);
  // With `high` stopped too, the outcome does not depend on who answers sooner.
  high.process().freeze();
  TestClient asker{daemon, {{"wait", "0"}}};
  asker.malloc(16_MiB);
  EXPECT_EQ(daemon.job("high").usage().held, 40_MiB);
  EXPECT_FALSE(daemon.job("high").clients.at(0).ignores_reclaim);
  EXPECT_LE(daemon.job("low").usage().held, 8_MiB);
}

TEST_F(Reclaim, NamesAStoppedNeighbourWhoKeepsItsBytesUntilItGoesOn) {
  Daemon& daemon = start(small);
  TestClient stopped{daemon, {{"job", "stopped"}}};
  stopped.churn(48_MiB);
  stopped.process().freeze();
  TestClient asker{daemon};
  asker.start_malloc(48_MiB);

  ASSERT_EVENTUALLY(daemon.job("stopped").clients.at(0).ignores_reclaim);
  EXPECT_EQ(daemon.job("stopped").usage().held, 48_MiB);
  EXPECT_TRUE(mentions(daemon.cli({"status"}).out, {"does not give idle memory back"}));
  stopped.process().signal(SIGCONT);
  EXPECT_TRUE(answers(asker.receive(), Status::ok));
}

TEST_F(Reclaim, IdleChunksGoBackAfterTheIdleTimeout) {
  Daemon& daemon = start({.config = "idle_timeout = '100ms'"});
  TestClient client{daemon};
  client.malloc(8_MiB);
  client.churn(40_MiB);
  ASSERT_EVENTUALLY(daemon.held() == 8_MiB);
  client.quit();
}

TEST_F(Reclaim, TrimGivesBackOneJobsIdleChunksOrEveryJobs) {
  Daemon& daemon = start();
  TestClient a{daemon, {{"job", "a"}}};
  TestClient b{daemon, {{"job", "b"}}};
  a.malloc(16_MiB);
  a.churn(16_MiB);
  b.churn(32_MiB);

  EXPECT_TRUE(mentions(daemon.cli({"trim", "a"}).out, {"32.0 MiB before"}));
  ASSERT_EVENTUALLY(daemon.held() == 48_MiB);
  EXPECT_TRUE(exits(daemon.cli({"trim"}), 0));
  ASSERT_EVENTUALLY(daemon.held() == 16_MiB);
  if (!real_driver()) {
    ASSERT_EVENTUALLY(Bytes{daemon.machine().bytes_in_use()} == 16_MiB);
  }
  EXPECT_TRUE(exits(daemon.cli({"trim", "c"}), 1, {"'c'"}));
  a.quit();
}

using Limits = PoolTest;

TEST_F(Limits, BindAJobAcrossItsProcessesAndNeverWait) {
  Daemon& daemon = start(small);
  TestClient first{daemon, {{"job", "a"}, {"limit", "50%"}}};
  TestClient second{daemon, {{"job", "a"}}};
  const Address block = first.malloc(24_MiB);
  second.malloc(8_MiB);
  EXPECT_TRUE(answers(second.try_malloc(4_MiB), Status::out_of_memory, {"limit", "32.0 MiB"}));
  EXPECT_EQ(second.must("room 0"), text("0 {}", 32 << 20));

  first.free(block);
  second.malloc(24_MiB);
  EXPECT_EQ(daemon.job("a").usage().held, 32_MiB);
}

TEST_F(Limits, ApplyToEachGpuByItself) {
  Daemon& daemon = start(small);
  NEEDS_GPUS(daemon, 2);
  TestClient client{daemon, {{"limit", "16m"}}};
  client.malloc(16_MiB, 0);
  client.malloc(16_MiB, 1);
  EXPECT_TRUE(answers(client.try_malloc(2_MiB, 1), Status::out_of_memory, {"limit"}));
}

TEST_F(Limits, ChangeInARunningJobWhoseLiveBlocksStay) {
  Daemon& daemon = start(small);
  TestClient client{daemon, {{"job", "a"}}};
  client.malloc(24_MiB);
  EXPECT_EQ(daemon.cli({"set", "a", "--limit", "8 MiB", "--priority", "-5"}).out,
            "Job 'a' now has limit 8 MiB, priority -5.\n");
  EXPECT_EQ(daemon.job("a").priority, -5);
  EXPECT_TRUE(answers(client.try_malloc(2_MiB), Status::out_of_memory, {"8.0 MiB"}));

  EXPECT_TRUE(exits(daemon.cli({"set", "a", "--priority", "0", "--guarantee", "1t"}), 1));
  EXPECT_EQ(daemon.job("a").priority, -5);
  EXPECT_TRUE(exits(daemon.cli({"set", "a", "--limit", "lots"}), 2, {"lots"}));
  EXPECT_TRUE(exits(daemon.cli({"set", "a"}), 2, {"nothing to set"}));
  EXPECT_TRUE(exits(daemon.cli({"set", "b", "--limit", "8m"}), 1, {"'b'"}));

  EXPECT_TRUE(exits(daemon.cli({"set", "a", "--limit", "None"}), 0));
  client.malloc(40_MiB);
  client.quit();
}

using Guarantees = PoolTest;

TEST_F(Guarantees, AreKeptFromOthersAndLazyOnesCreateNothing) {
  Daemon& daemon = start(small);
  TestClient promised{daemon, {{"guarantee", "40m"}, {"wait", "0"}}};
  EXPECT_EQ(daemon.device().reserved, 40_MiB);
  EXPECT_EQ(daemon.device().free, 24_MiB);
  if (!real_driver()) {
    EXPECT_EQ(daemon.machine().calls(sim::Call::create), 0);
  }

  TestClient greedy{daemon, {{"wait", "0"}, {"priority", "0"}}};
  greedy.malloc(24_MiB);
  EXPECT_TRUE(answers(greedy.try_malloc(2_MiB), Status::out_of_memory, {"guarantee"}));
  promised.churn(40_MiB);
  EXPECT_TRUE(answers(greedy.try_malloc(2_MiB), Status::out_of_memory));
  promised.malloc(40_MiB);
}

TEST_F(Guarantees, AreMadeRoomForOutOfIdleChunks) {
  Daemon& daemon = start(small);
  TestClient idle{daemon, {{"job", "idle"}}};
  idle.churn(64_MiB);
  const TestClient promised{daemon, {{"guarantee", "48m"}}};
  EXPECT_LE(daemon.job("idle").usage().held, 16_MiB);
}

TEST_F(Guarantees, ThatCannotBeMetInTimeFailTheConnectOrTheSet) {
  Daemon& daemon = start(small);
  TestClient holder{daemon, {{"job", "holder"}}};
  holder.malloc(48_MiB);
  TestClient late{daemon.environment() + Words{"VRAMPOOL_GUARANTEE=32m", "VRAMPOOL_WAIT=50ms"}};
  EXPECT_TRUE(answers(late.ask("connect"), Status::out_of_memory, {"32.0 MiB", "holder"}));

  const TestClient plain{daemon, {{"job", "plain"}, {"wait", "0"}}};
  EXPECT_TRUE(exits(daemon.cli({"set", "plain", "--guarantee", "32m"}), 1, {"32.0 MiB"}));
  EXPECT_EQ(daemon.device().reserved, 0_B);
  EXPECT_TRUE(exits(daemon.cli({"set", "plain", "--guarantee", "16m"}), 0));
  EXPECT_EQ(daemon.device().reserved, 16_MiB);
}

const DaemonOptions one_small_gpu{.capacity = "",
                                  .config = "headroom = '0'\nwait = '0s'\ncommit = 'eager'",
                                  .machine = {.gpus = 1, .memory_per_gpu = 256 * sim::mib}};

TEST_F(Guarantees, EagerOnesAreCreatedAtAdmissionAndHoldAgainstOutsiders) {
  NEEDS_SIMULATION("see and fill a GPU's memory");
  Daemon& daemon = start(one_small_gpu);
  const auto in_driver = [&] { return Bytes{daemon.machine().bytes_in_use()}; };
  const TestClient lazy{daemon, {{"guarantee", "32m"}, {"commit", "lazy"}}};
  EXPECT_EQ(in_driver(), 0_B);
  TestClient eager{daemon, {{"guarantee", "128m"}}};
  EXPECT_EQ(in_driver(), 128_MiB);
  EXPECT_EQ(daemon.device().free, 96_MiB);

  daemon.machine().set_outside_bytes(0, 128 * sim::mib);
  eager.churn(128_MiB);
  eager.must("trim 0");
  ASSERT_EVENTUALLY(!daemon.held() && in_driver() == 128_MiB);
  eager.malloc(100_MiB);
  eager.quit();
}

TEST_F(Guarantees, EagerOnesFailAtTheStartIfTheDriverHasNoMemory) {
  NEEDS_SIMULATION("make the driver fail");
  Daemon& daemon = start(one_small_gpu);
  daemon.machine().fail_always(sim::Call::create, CUDA_ERROR_OUT_OF_MEMORY);
  const Outcome outcome = daemon.cli({"run", "--guarantee", "128m", "--", "echo", "started"});
  EXPECT_TRUE(exits(outcome, 125, {"128.0 MiB"}));
  EXPECT_EQ(outcome.out, "");
}

using Waiting = PoolTest;

TEST_F(Waiting, IsServedByPriorityAndThenByArrival) {
  Daemon& daemon = start(small);
  TestClient holder{daemon};
  holder.malloc(64_MiB);
  TestClient low{daemon, {{"job", "low"}, {"priority", "-1"}}};
  TestClient late{daemon, {{"job", "late"}}};
  TestClient early{daemon, {{"job", "early"}}};
  for (const auto& [client, name] : {std::pair{&low, "low"}, {&early, "early"}, {&late, "late"}}) {
    client->start_malloc(48_MiB);
    ASSERT_TRUE(daemon.job_becomes(name, "waiting"));
  }
  EXPECT_EQ(daemon.device().waiting_requests, 3);

  holder.process().kill();
  for (TestClient* next : {&early, &late, &low}) {
    EXPECT_TRUE(answers(next->receive(), Status::ok));
    next->quit();
  }
}

TEST_F(Waiting, EndsWhenANeighbourFreesABlockOrItsWaitIsSetToZero) {
  Daemon& daemon = start(small);
  TestClient holder{daemon, {{"job", "holder"}}};
  const Address block = holder.malloc(48_MiB);
  TestClient waiter{daemon, {{"job", "waiter"}}};
  waiter.start_malloc(48_MiB);
  ASSERT_TRUE(daemon.job_becomes("waiter", "waiting"));
  EXPECT_TRUE(mentions(daemon.job("waiter").blocker, {"holder"}));
  holder.free(block);
  EXPECT_TRUE(answers(waiter.receive(), Status::ok));

  holder.start_malloc(48_MiB);
  ASSERT_TRUE(daemon.job_becomes("holder", "waiting"));
  EXPECT_TRUE(exits(daemon.cli({"set", "holder", "--wait", "0"}), 0));
  EXPECT_TRUE(answers(holder.receive(), Status::out_of_memory));
}

TEST_F(Waiting, EndsOnCtrlCAndLeavesTheClientUsable) {
  Daemon& daemon = start(small);
  TestClient holder{daemon};
  holder.malloc(48_MiB);
  TestClient waiter{daemon, {{"job", "waiter"}}};
  waiter.must("catch-sigint");
  waiter.start_malloc(48_MiB);
  ASSERT_TRUE(daemon.job_becomes("waiter", "waiting"));
  // The library begins to watch a moment after the request.
  ASSERT_EVENTUALLY((waiter.process().signal(SIGINT), waiter.has_answer()));
  EXPECT_TRUE(answers(waiter.receive(), Status::interrupted));
  ASSERT_TRUE(daemon.job_becomes("waiter", "running"));
  waiter.malloc(16_MiB);
}

TEST_F(Waiting, WhenEveryHolderWaitsFailsTheYoungestOfTheLowestPriorityAtOnce) {
  Daemon& daemon = start(small);
  TestClient old{daemon, {{"job", "old"}, {"priority", "-1"}}};
  TestClient young{daemon, {{"job", "young"}, {"priority", "-1"}}};
  TestClient important{daemon};
  for (TestClient* client : {&old, &young, &important}) client->malloc(20_MiB);
  for (TestClient* client : {&young, &old, &important}) client->start_malloc(10_MiB);

  EXPECT_TRUE(answers(young.receive(), Status::out_of_memory));
  young.quit();
  EXPECT_TRUE(answers(old.receive(), Status::ok));
  EXPECT_TRUE(answers(important.receive(), Status::ok));
  ASSERT_EQ(daemon.failures().size(), 1);
  EXPECT_EQ(daemon.failures().at(0).cause, "deadlock");
}

using OutOfMemory = PoolTest;

TEST_F(OutOfMemory, SaysWhatWasAskedWhichRuleRefusedWhoHoldsWhatAndWhatWouldHelp) {
  NEEDS_SIMULATION("take memory outside the pool");
  Daemon& daemon = start(one_small_gpu);
  daemon.machine().set_outside_bytes(0, 56 * sim::mib);
  ASSERT_EVENTUALLY(daemon.device().outside == 56_MiB);
  TestClient hog{daemon, {{"job", "hog"}}};
  hog.malloc(149_MiB);
  TestClient asker{daemon, {{"job", "asker"}, {"wait", "50ms"}}};

  const Answer answer = asker.try_malloc(77_MiB);
  EXPECT_TRUE(answers(answer, Status::out_of_memory, {"asker", "77.0 MiB", "50 ms"}));
  EXPECT_TRUE(mentions(answer.text, {"hog", "149.0 MiB", "live", "trapped", "idle"}));
  EXPECT_TRUE(mentions(answer.text, {"outside", "56.0 MiB", "--wait"}));
  EXPECT_TRUE(answers(asker.try_malloc(77_MiB), Status::out_of_memory, {"an earlier request"}));
  asker.quit();
  ASSERT_EVENTUALLY(metric(daemon.metrics(), "vrampool_device_failures_total", "timeout") == 1);
}

TEST_F(OutOfMemory, IsExplainedAfterwardsByWhyEvenAfterACrash) {
  Daemon& daemon = start(small);
  EXPECT_EQ(daemon.cli({"why"}).out, "No failure is on record.\n");
  std::string message;
  for (const char* job : {"other", "bert"}) {
    TestClient client{daemon, {{"job", job}, {"limit", "8m"}, {"SLURM_JOB_ID", "4711"}}};
    message = client.try_malloc(9_MiB).text;
  }
  ASSERT_EVENTUALLY(daemon.status().jobs.empty());
  daemon.kill();
  daemon.start();

  const FailureRecord record = daemon.failures().at(1);
  EXPECT_EQ(record.message, message);
  const std::string shown = daemon.cli({"why", "bert"}).out;
  EXPECT_TRUE(mentions(shown, {"'bert' of " + record.user, "test_client", "Slurm job 4711",
                               "(limit)", message.substr(0, message.find('\n'))}));
  EXPECT_EQ(shown.find("job 'other' of"), std::string::npos);
  EXPECT_EQ(json_length(daemon.cli({"why", "--json"}).out, "/failures"), 2);
}

TEST_F(OutOfMemory, HasABoundedRecordThatKeepsTheLatest) {
  Daemon& daemon = start({.backend = BackendKind::host, .capacity = "2m"});
  constexpr size_t flood = 1500;
  TestClient client{daemon};
  for (size_t i = 0; i < flood; ++i) client.try_malloc(4_MiB + 1_MiB * i);
  TestClient{daemon, {{"job", "latest"}}}.try_malloc(4_MiB);
  const auto failures = daemon.failures();
  EXPECT_LT(failures.size(), flood);
  EXPECT_EQ(failures.back().job, "latest");
}

}  // namespace
}  // namespace vrampool::test
