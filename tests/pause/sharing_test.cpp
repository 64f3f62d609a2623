// Idle jobs that are paused for others, and woken by their own calls.
#include <list>
#include <thread>

#include "tests/pause/fixture.hpp"

namespace vrampool::test {
namespace {

using ForOthers = PoolTest;

TEST_F(ForOthers, EightIdleJobsWithMostOfTheGpuEachAllAnswer) {
  Daemon& daemon = start(
      {.capacity = "64m", .config = "pause = 'idle'\npause_after = '0s'", .machine = {.gpus = 1}});
  std::list<Sleeper> jobs;
  for (int i = 0; i < 8; ++i) jobs.emplace_back(daemon, text("job{}", i), Words{}).alloc(38_MiB);
  EXPECT_TRUE(mentions(jobs.front().shown().blocker, {"Paused for job 'job1' of"}));
  for (Sleeper& job : jobs) job.must("check");
  ASSERT_EVENTUALLY(std::ranges::count_if(jobs, &Sleeper::is_paused) == 7);
  EXPECT_TRUE(daemon.failures().empty());
}

TEST_F(ForOthers, OfTwoJobsThatWaitForEachOtherOneIsPausedAndBothFinish) {
  Daemon& daemon = start(small_pool("pause = 'idle'\npause_after = '1h'\nwait = '1h'"));
  Sleeper older{daemon, "older", {}};
  older.alloc(200_MiB);
  Sleeper younger{daemon, "younger", {}};
  younger.alloc(200_MiB);
  older.start_alloc(200_MiB);
  younger.start_alloc(200_MiB);
  ASSERT_TRUE(answers(older.receive(), Status::ok));
  ASSERT_TRUE(younger.waits_to_wake());
  EXPECT_TRUE(mentions(younger.shown().blocker, {"for job 'older'", "waits for 400.0 MiB"}));
  older.must("check");
  ASSERT_TRUE(exits(older.process().wait(), 0));
  EXPECT_TRUE(answers(younger.receive(), Status::ok));
  younger.must("check");
  EXPECT_TRUE(daemon.failures().empty());
}

TEST_F(ForOthers, AJobThatWaitsForMemoryIsIdle) {
  Daemon& daemon = start(small_pool("pause_after = '0s'\nwait = '1h'"));
  TestClient fixed{daemon};
  fixed.malloc(100_MiB);
  Sleeper waiting{daemon, "waiting"};
  waiting.alloc(200_MiB);
  waiting.start_alloc(250_MiB);
  ASSERT_EVENTUALLY(waiting.shown().state == JobState::waiting);
  TestClient asker{daemon};
  asker.malloc(300_MiB);
  asker.quit();
  fixed.quit();
  EXPECT_TRUE(answers(waiting.receive(), Status::ok));
  waiting.must("check");
}

TEST_F(ForOthers, APausedJobsOwnCreditDoesNotTakeTheRoomThatItHasMade) {
  Daemon& daemon = start(small_pool("pause = 'idle'\npause_after = '1h'"));
  Sleeper older{daemon, "older", {"--wait", "1h"}};
  older.alloc(200_MiB);
  Sleeper younger{daemon, "younger", {"--wait", "1h"}};
  younger.alloc(200_MiB);
  younger.send(text("count {}", (200_MiB).count()));
  ASSERT_EVENTUALLY(younger.shown().state == JobState::waiting);
  older.alloc(200_MiB);
  ASSERT_TRUE(exits(older.process().wait(), 0));
  EXPECT_TRUE(answers(younger.receive(), Status::ok));
  younger.must("check");
}

TEST_F(ForOthers, AProcessThatStartsInAPausedJobWakesItBeforeItGrows) {
  Daemon& daemon = start(small_pool());
  Sleeper first{daemon, "job"};
  first.alloc(20_MiB);
  first.must("pause");
  Sleeper second{daemon, "job"};
  second.alloc(400_MiB);
  EXPECT_FALSE(second.is_paused());
  TestClient{daemon}.malloc(300_MiB);
  second.must("check");
  first.must("check");
}

TEST_F(ForOthers, APauseDoesNotMakeTheWaitOfAnAllocationEndless) {
  Daemon& daemon = start(small_pool());
  TestClient fixed{daemon};
  fixed.malloc(200_MiB);
  Sleeper job{daemon, "job", {"--pause", "idle", "--wait", "1h"}};
  job.alloc(100_MiB);
  job.start_alloc(300_MiB);
  ASSERT_EVENTUALLY(job.shown().state == JobState::waiting);
  ASSERT_TRUE(exits(job.pause(), 0));
  ASSERT_TRUE(exits(daemon.cli({"set", "job", "--wait", "100ms"}), 0));
  ASSERT_TRUE(exits(job.resume(), 0));
  EXPECT_TRUE(answers(job.receive(), Status::out_of_memory));
  job.must("check");
}

TEST_F(ForOthers, AnAllocationThatIsGivenUpAsTheJobLeavesIsNotWaitedFor) {
  Daemon& daemon = start(small_pool("wait = '1h'"));
  TestClient fixed{daemon};
  fixed.malloc(200_MiB);
  Sleeper job{daemon, "job"};
  job.must("catch-sigint");
  job.alloc(150_MiB);
  job.start_alloc(300_MiB);
  ASSERT_EVENTUALLY(job.shown().state == JobState::waiting);
  sim::Gate gate = daemon.machine().block(sim::Call::copy, {.pid = job.pid(), .nth = 1});
  std::jthread pausing{[&] { EXPECT_TRUE(exits(job.pause(), 0)); }};
  EXPECT_TRUE(gate.wait_for_callers());
  job.process().signal(SIGINT);
  EXPECT_TRUE(answers(job.receive(), Status::interrupted));
  gate.release();
  pausing.join();
  EXPECT_TRUE(exits(job.resume(), 0));
}

TEST_F(ForOthers, CtrlCEndsTheWaitOfAnAllocationAndLeavesTheJobPaused) {
  Daemon& daemon = start(small_pool());
  Sleeper job{daemon, "job"};
  job.must("catch-sigint");
  job.alloc(300_MiB);
  TestClient other{daemon};
  other.malloc(400_MiB);
  job.start_alloc(100_MiB);
  ASSERT_TRUE(job.waits_to_wake());
  job.process().signal(SIGINT);
  EXPECT_TRUE(answers(job.receive(), Status::interrupted));
  ASSERT_EVENTUALLY(!!mentions(job.shown().blocker, {"next GPU call"}));
  other.quit();
  job.must("check");
}

TEST_F(ForOthers, NobodyIsPausedForARequestThatWouldStillNotFit) {
  Daemon& daemon = start(small_pool("pause_after = '0s'\nwait = '0s'"));
  Sleeper idle{daemon, "idle"};
  idle.alloc(100_MiB);
  TestClient fixed{daemon};
  fixed.malloc(200_MiB);
  TestClient asker{daemon, {{"wait", "1h"}}};
  EXPECT_TRUE(answers(asker.try_malloc(600_MiB), Status::out_of_memory, {"whole pool"}));
  TestClient hasty{daemon};
  EXPECT_TRUE(answers(hasty.try_malloc(400_MiB), Status::out_of_memory));
  EXPECT_EQ(idle.shown().pauses.count, 0);
}

TEST_F(ForOthers, AGuaranteeAPeakAndCreditAllGetTheRoom) {
  Daemon& daemon = start(small_pool());
  const std::vector<std::pair<Words, std::string>> cases{
      {{"--guarantee", "450m"}, "alloc 1024"},
      {{"--peak", "450m"}, "alloc 1024"},
      {{"--preload", "--wait", "1h"}, "count 450000000"}};
  for (const auto& [options, command] : cases) {
    Sleeper idle{daemon, "idle"};
    idle.alloc(100_MiB);
    Sleeper other{daemon, "other", options};
    other.must(command);
    ASSERT_EVENTUALLY(idle.is_paused()) << options.front();
    ASSERT_TRUE(exits(other.process().wait(), 0));
    idle.must("check");
    ASSERT_TRUE(exits(idle.process().wait(), 0));
    ASSERT_EVENTUALLY(daemon.status().jobs.empty());
  }
}

DaemonOptions small_card(const std::string& headroom) {
  return {
      .capacity = "",
      .config = text("pause_after = '0s'\nheadroom = '{}'", headroom),
      .machine = {.gpus = 1, .memory_per_gpu = 768 * sim::mib, .context_bytes = 100 * sim::mib}};
}

TEST_F(ForOthers, SoDoesAContext) {
  Daemon& daemon = start(small_card("0"));
  TestClient fixed{daemon};
  fixed.malloc(300_MiB);
  Sleeper idle{daemon, "idle"};
  idle.alloc(200_MiB);
  Sleeper other{daemon, "other", {"--wait", "1h"}};
  other.must("harmless");
  ASSERT_EVENTUALLY(idle.is_paused());
}

TEST_F(ForOthers, AJobThatRanInTheHeadroomWakesInIt) {
  Daemon& daemon = start(small_card("200m"));
  Sleeper job{daemon, "job"};
  job.alloc(440_MiB);
  job.must("pause");
  Sleeper other{daemon, "other", {"--pause", "never"}};
  other.must("harmless");
  ASSERT_EVENTUALLY(daemon.status().devices.at(0).capacity < 440_MiB);
  job.must("check");
}

TEST_F(ForOthers, AJobWhoseWorkHasNotEndedIsNotIdle) {
  Daemon& daemon = start(small_pool());
  Sleeper busy{daemon, "busy"};
  busy.alloc(300_MiB);
  busy.must("hold");
  busy.alloc(1_MiB);
  TestClient asker{daemon, {{"wait", "1h"}}};
  asker.start_malloc(300_MiB);
  ASSERT_EVENTUALLY(daemon.machine().calls(sim::Call::event_record, busy.pid()) >= 2);
  EXPECT_EQ(busy.shown().pauses.count, 0);
  busy.must("let-go");
  EXPECT_TRUE(answers(asker.receive(), Status::ok));
  asker.quit();
  busy.must("check");
}

TEST_F(ForOthers, AnErrorNamesTheIdleJobThatWouldHaveMadeRoom) {
  Daemon& daemon = start(small_pool("pause_after = '0s'\nwait = '0s'"));
  TestClient small{daemon, {{"job", "small"}}};
  small.malloc(2_MiB);
  TestClient notebook{daemon, {{"job", "notebook"}}};
  notebook.malloc(300_MiB);
  TestClient asker{daemon};
  EXPECT_TRUE(
      answers(asker.try_malloc(300_MiB), Status::out_of_memory,
              {"Job 'notebook' of", "has been idle", "would free 300.0 MiB", "--pause idle"}));
}

TEST_F(ForOthers, ItsAdviceLeavesOutWhatWouldStayAndSaysWhatIsInTheWay) {
  Daemon& daemon = start(small_pool("pause_after = '0s'\nwait = '0s'\npaused_capacity = '10m'"));
  Sleeper job{daemon, "job"};
  job.must("lend " + job.alloc(200_MiB));
  job.alloc(100_MiB);
  TestClient asker{daemon};
  ASSERT_EVENTUALLY(!!answers(asker.try_malloc(250_MiB), Status::out_of_memory,
                              {"would free 100.0 MiB", "paused_capacity"}));
}

TEST_F(ForOthers, ALimitThatIsLoweredMeanwhileDoesNotKeepAJobAsleep) {
  Daemon& daemon = start(small_pool());
  Sleeper job{daemon, "job"};
  job.alloc(100_MiB);
  job.must("pause");
  ASSERT_TRUE(exits(daemon.cli({"set", "job", "--limit", "10m"}), 0));
  job.must("check");
}

}  // namespace
}  // namespace vrampool::test
