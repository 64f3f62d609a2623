// Counted memory beside other jobs, and across deaths and restarts.
#include "tests/preload/fixture.hpp"

namespace vrampool::test {
namespace {

using Credit = PoolTest;

TEST_F(Credit, TakesANeighboursIdleChunksOnAFullGpu) {
  Daemon& daemon = start({.capacity = "",
                          .config = "headroom = '0'",
                          .machine = {.gpus = 1, .memory_per_gpu = 512 * sim::mib}});
  Counted program{daemon, "a"};
  TestClient neighbour{daemon, {{"job", "b"}}};
  neighbour.churn(400_MiB);
  ASSERT_GE(daemon.machine().bytes_in_use(0), (400_MiB).count());
  program.alloc(400_MiB);
  EXPECT_GE(daemon.job("b").devices.at(0).activity.reclaimed, 288_MiB);
}

TEST_F(Credit, ThatIsUnusedGoesToANeighbour) {
  Daemon& daemon = start({.capacity = "256m", .config = "wait = '0s'"});
  Counted program{daemon, "a"};
  program.alloc(16_MiB);
  program.drop(program.alloc(200_MiB));
  TestClient neighbour{daemon, {{"job", "b"}}};
  neighbour.malloc(240_MiB);
  EXPECT_EQ(program.shown().usage.held, 16_MiB);
}

TEST_F(Credit, ThatStaysUnusedGoesBackByItself) {
  Daemon& daemon = start({.config = "idle_timeout = '50ms'"});
  Counted program{daemon, "a"};
  program.alloc(16_MiB);
  program.drop(program.alloc(200_MiB));
  ASSERT_EVENTUALLY(program.shown().usage.held == 16_MiB);
}

TEST_F(Credit, IsSpentWithNoMessage) {
  Daemon& daemon = start();
  Counted program{daemon, "a"};
  program.drop(program.alloc(64_MiB));
  const double grants = metric(daemon.metrics(), "vrampool_job_grants_total");
  daemon.process().freeze();
  for (int round = 0; round < 50; ++round) program.drop(program.alloc(32_MiB + 512_KiB * round));
  daemon.process().signal(SIGCONT);
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_job_grants_total"), grants);
}

TEST_F(Credit, InUseIsNotOutsideThePoolAndUnusedHidesNothing) {
  Daemon& daemon = start(whole_gpu());
  Counted program{daemon, "a"};
  program.alloc(100_MiB);
  program.drop(program.alloc(200_MiB));
  daemon.machine().set_outside_bytes(0, 50 * sim::mib);
  ASSERT_EVENTUALLY(daemon.device().outside == 50_MiB);
  EXPECT_TRUE(daemon.device().outsiders.empty());
}

TEST_F(Credit, KeepsOutOfAnothersGuaranteeAndHasItsOwn) {
  Daemon& daemon = start({.capacity = "256m"});
  Counted guaranteed{daemon, "a", {{"--guarantee", "192m"}}};
  Counted other{daemon, "b"};
  EXPECT_EQ(other.try_alloc(66_MiB), Status::out_of_memory);
  other.alloc(64_MiB);
  guaranteed.alloc(192_MiB);
}

TEST_F(Credit, ComesOutOfTheBallastOfAnEagerGuarantee) {
  Daemon& daemon = start(whole_gpu());
  Counted program{daemon, "a", {{"--guarantee", "900m", "--commit", "eager"}}};
  program.alloc(900_MiB);
  EXPECT_EQ(daemon.machine().calls(sim::Call::alloc), 1);
}

TEST_F(Credit, FailsAtOnceUnlessTheJobHasGivenAWait) {
  Daemon& daemon = start({.capacity = "256m", .config = "wait = 'forever'"});
  TestClient holder{daemon, {{"job", "holder"}}};
  const Address block = holder.malloc(200_MiB);
  Counted hasty{daemon, "hasty"};
  EXPECT_EQ(hasty.try_alloc(100_MiB), Status::out_of_memory);
  EXPECT_TRUE(mentions(hasty.process().err(), {"waits only if its job has given --wait"}));

  Counted low{daemon, "low", {{"--wait", "forever"}}};
  Counted high{daemon, "high", {{"--wait", "forever", "--priority", "5"}}};
  low.start_alloc(200_MiB);
  ASSERT_TRUE(daemon.job_becomes("low", "waiting"));
  high.start_alloc(200_MiB);
  ASSERT_TRUE(daemon.job_becomes("high", "waiting"));
  holder.free(block);
  EXPECT_EQ(high.receive().status, Status::ok);
  EXPECT_FALSE(low.has_answer());
  high.process().wait();
  EXPECT_EQ(low.receive().status, Status::ok);
}

TEST_F(Credit, MoreWaitingThreadsThanAConnectionTakesKeepOutOfAGuaranteeToo) {
  Daemon& daemon = start({.capacity = "256m"});
  Counted guaranteed{daemon, "a", {{"--guarantee", "192m"}}};
  Counted program{daemon, "b", {{"--wait", "300ms"}}};
  EXPECT_EQ(program.must(text("together 128 {}", 16 << 20)), "4");
}

TEST_F(Credit, WaitsForATurnToBeHandedOnThoughTheJobHasGivenNoWait) {
  Daemon& daemon = start();
  TestClient learner{daemon, {{"job", "learner"}, {"peak", "auto"}}};
  learner.malloc(16_MiB);
  ASSERT_EQ(daemon.device().free, 0_B);
  Counted program{daemon, "a"};
  program.alloc(256_MiB);
}

TEST_F(Credit, AContextThatIsMadeAgainAndAgainKeepsNoRoom) {
  Daemon& daemon = start(
      {.capacity = "",
       .config = "headroom = '0'",
       .machine = {.gpus = 1, .memory_per_gpu = 2 * sim::gib, .context_bytes = 400 * sim::mib}});
  Counted program{daemon, "a"};
  for (int round = 0; round < 3; ++round) {
    program.must("release 0");
    program.must("context 0");
  }
  program.alloc(1400_MiB);
  // Beside room that is kept, it would have got no more than its need.
  EXPECT_GT(program.shown().usage.idle, 0_B);
}

TEST_F(Credit, AnInterruptEndsAWaitThatTheJobChose) {
  Daemon& daemon = start({.capacity = "256m"});
  TestClient holder{daemon, {{"job", "holder"}}};
  holder.malloc(200_MiB);
  Counted program{daemon, "a", {{"--wait", "forever"}}};
  program.must("catch-sigint");
  const pid_t pid = program.pid();
  program.start_alloc(100_MiB);
  ASSERT_TRUE(daemon.job_becomes("a", "waiting"));
  ASSERT_EVENTUALLY(kill(pid, SIGINT) == 0 && program.has_answer());
  EXPECT_EQ(program.receive().status, Status::out_of_memory);
  ASSERT_TRUE(daemon.job_becomes("a", "running"));
}

TEST_F(Credit, NeverQueuesForATurn) {
  Daemon& daemon = start({.capacity = "256m", .config = "wait = 'forever'"});
  TestClient trainer{daemon, {{"job", "trainer"}}};
  trainer.malloc(100_MiB);
  for (const char* peak : {"auto", "200m"}) {
    Counted program{daemon, text("peak-{}", peak), {{"--peak", peak}}};
    program.alloc(120_MiB);
    EXPECT_EQ(program.shown().claim, 0_B);
    program.process().wait();
  }
}

TEST_F(Credit, ForMemoryThatHasSinceGoneOutsideThePoolIsMadeGoodFromIdleChunks) {
  Daemon& daemon = start({.capacity = "",
                          .config = "headroom = '0'",
                          .machine = {.gpus = 1, .memory_per_gpu = 512 * sim::mib}});
  Counted program{daemon, "a"};
  TestClient neighbour{daemon, {{"job", "b"}}};
  neighbour.churn(200_MiB);
  program.drop(program.alloc(200_MiB));
  // The daemon learns of it only when the driver has refused the block.
  sim::Gate measurement = daemon.machine().block(sim::Call::nvml_memory);
  ASSERT_TRUE(measurement.wait_for_callers());
  daemon.machine().set_outside_bytes(0, 200 * sim::mib);
  program.start_alloc(200_MiB);
  ASSERT_EVENTUALLY(daemon.machine().calls(sim::Call::alloc) == 2);
  measurement.release();
  EXPECT_EQ(program.receive().status, Status::ok);
  EXPECT_EQ(program.counted(), 200_MiB);
}

TEST_F(Credit, ABlockThatTheDriverAlwaysRefusesFailsAndIsExplained) {
  Daemon& daemon = start();
  Counted program{daemon, "a"};
  daemon.machine().fail_always(sim::Call::alloc, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(program.try_alloc(64_MiB), Status::out_of_memory);
  EXPECT_EQ(program.shown().usage.held, 0_B);
  EXPECT_EQ(daemon.failures().at(0).cause, "driver");
}

TEST_F(Credit, ComesBackWhenItsProcessIsKilledThoughAChildLives) {
  Daemon& daemon = start();
  TestClient keeper{daemon, {{"job", "a"}}};
  Counted program{daemon, "a"};
  program.alloc(64_MiB);
  const pid_t child = std::stoi(program.must("fork"));
  kill(program.pid(), SIGKILL);
  ASSERT_EVENTUALLY(!daemon.held());
  EXPECT_TRUE(is_alive(child));
}

TEST_F(Credit, ComesBackAtAnExec) {
  Daemon& daemon = start();
  Counted program{daemon, "a"};
  program.alloc(64_MiB);
  program.send("exec");
  ASSERT_EVENTUALLY(!daemon.held());
  EXPECT_EQ(program.must("0 from cat"), "from cat");
}

TEST_F(Credit, OutlastsADaemonEvenWhileItsProcessIsStopped) {
  Daemon& daemon = start(whole_gpu());
  Counted program{daemon, "a", {{"--limit", "128m"}}};
  const std::string block = program.alloc(100_MiB);
  const Bytes held = daemon.held();
  const pid_t pid = program.pid();
  kill(pid, SIGSTOP);
  daemon.kill();
  daemon.start();
  EXPECT_EQ(daemon.held(), held);
  EXPECT_EQ(daemon.device().outside, 0_B);

  kill(pid, SIGCONT);
  ASSERT_EVENTUALLY(program.shown().usage.idle == held - 100_MiB);
  EXPECT_EQ(program.counted(), 100_MiB);
  ASSERT_EVENTUALLY(program.try_alloc(2_GiB) == Status::out_of_memory &&
                    !daemon.failures().empty());
  EXPECT_EQ(program.try_alloc(64_MiB), Status::out_of_memory);
  program.drop(block);
  program.alloc(128_MiB);
}

TEST_F(Credit, WhatIsAllocatedWithNoDaemonIsChargedByTheNext) {
  Daemon& daemon = start(whole_gpu("wait = 'forever'"));
  Counted program{daemon, "a", {{"--limit", "128m"}}};
  daemon.kill();
  program.alloc(700_MiB);
  EXPECT_TRUE(mentions(program.process().err(), {"Allocations go ahead"}));
  daemon.start();
  ASSERT_EVENTUALLY(program.counted() == 700_MiB && !daemon.device().outside);
  EXPECT_EQ(program.try_alloc(2_MiB), Status::out_of_memory);
}

TEST_F(Credit, ARestartLetsNoWaitingAllocationIntoAGuarantee) {
  Daemon& daemon = start({.capacity = "256m"});
  Counted guaranteed{daemon, "a", {{"--guarantee", "192m"}}};
  Counted program{daemon, "b", {{"--wait", "forever"}}};
  program.start_alloc(128_MiB);
  ASSERT_TRUE(daemon.job_becomes("b", "waiting"));
  daemon.restart();
  ASSERT_EVENTUALLY(program.has_answer() || daemon.job("b").state == JobState::waiting);
  EXPECT_FALSE(program.has_answer());
  guaranteed.process().wait();
  EXPECT_EQ(program.receive().status, Status::ok);
}

TEST_F(Credit, ThatIsIdleDoesNotOutlastALowerLimit) {
  Daemon& daemon = start();
  Counted program{daemon, "a"};
  program.drop(program.alloc(200_MiB));
  ASSERT_TRUE(exits(daemon.cli({"set", "a", "--limit", "64m"}), 0));
  ASSERT_TRUE(wait_until([&] { return program.info().first == 64_MiB; }, 30s))
      << "It expires after 60 s.";
  EXPECT_EQ(program.try_alloc(200_MiB), Status::out_of_memory);
}

TEST_F(Credit, AContextWithNoRoomIsExplained) {
  Daemon& daemon = start(
      {.capacity = "",
       .config = "headroom = '0'\nwait = '0s'",
       .machine = {.gpus = 1, .memory_per_gpu = 2 * sim::gib, .context_bytes = 400 * sim::mib}});
  Counted first{daemon, "a"};
  first.alloc(1600_MiB);
  TestClient second{{program("vrampool"), "run", "--preload", "--", program("cuda_program")},
                    daemon.environment()};
  EXPECT_EQ(second.ask("context 0").status, Status::out_of_memory);
  EXPECT_TRUE(
      mentions(second.process().err(), {"no room for this process's CUDA context", "--gpus"}));
}

TEST_F(Credit, AContextGetsItsRoomFromIdleChunks) {
  Daemon& daemon = start(
      {.capacity = "",
       .config = "headroom = '0'",
       .machine = {.gpus = 1, .memory_per_gpu = 2 * sim::gib, .context_bytes = 400 * sim::mib}});
  TestClient program{{test::program("cuda_program")}, daemon.environment() + preloaded};
  TestClient neighbour{daemon, {{"job", "b"}}};
  const Address block = neighbour.malloc(1600_MiB);
  program.send("context 0");
  ASSERT_TRUE(daemon.job_becomes("cuda_program-1", "admitting"));
  neighbour.free(block);
  EXPECT_EQ(program.receive().status, Status::ok);
}

}  // namespace
}  // namespace vrampool::test
