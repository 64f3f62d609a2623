// `vrampool pause`, `vrampool resume` and the library's two calls: what moves, and what wakes a
// job.
#include "tests/pause/fixture.hpp"

namespace vrampool::test {
namespace {

using ByHand = PoolTest;

TEST_F(ByHand, EveryByteComesBackAfterEachOfManyPausesOnTwoGpus) {
  Daemon& daemon = start(small_pool("", 2));
  Sleeper job{daemon, "job"};
  job.alloc(70_MiB + 4_B);
  job.alloc(9_MiB, 1);
  job.must("scatter 300");
  for (int round = 0; round < 5; ++round) {
    const Bytes live = job.shown().usage().live;
    ASSERT_TRUE(exits(job.pause(), 0));
    const JobSnapshot paused = job.shown();
    EXPECT_EQ(paused.state, JobState::paused);
    EXPECT_EQ(paused.usage().held, 0_B);
    EXPECT_TRUE(paused.paused >= live && paused.paused < live + live / 100)
        << to_text(paused.paused);
    ASSERT_EVENTUALLY(daemon.machine().bytes_in_use() == 0);
    ASSERT_TRUE(exits(job.resume(), 0));
    EXPECT_EQ(job.shown().paused, 0_B);
    job.must("check");
    job.alloc(3_MiB, round % 2);
  }
}

TEST_F(ByHand, TheCommandHoldsAJobUntilItIsResumed) {
  Daemon& daemon = start(small_pool());
  Sleeper job{daemon, "job"};
  job.alloc(20_MiB);
  const Outcome paused = job.pause();
  EXPECT_TRUE(mentions(paused.out, {"20.0 MiB in host memory", "until `vrampool resume`"}));
  job.send("check");
  ASSERT_TRUE(job.process().prints("waits for `vrampool resume`"));
  EXPECT_FALSE(job.has_answer());
  EXPECT_GT(job.shown().blocked_for, 0s);
  EXPECT_TRUE(exits(job.pause(), 0));
  EXPECT_TRUE(mentions(job.resume().out, {"is awake"}));
  EXPECT_TRUE(answers(job.receive(), Status::ok));
  EXPECT_TRUE(exits(job.resume(), 0));
}

TEST_F(ByHand, AJobThatPausesItselfWakesAtItsNextCallOrGrowthOrWhenItSays) {
  Daemon& daemon = start(small_pool());
  Sleeper job{daemon, "job"};
  job.alloc(20_MiB);
  for (const char* call : {"check", "alloc 50000000", "resume", "count 1000"}) {
    job.must("pause");
    EXPECT_EQ(job.held(), 0_B);
    EXPECT_TRUE(mentions(job.shown().blocker, {"by itself", "next GPU call"}));
    job.must(call);
    ASSERT_EVENTUALLY(!job.is_paused());
  }
  job.must("check");
  EXPECT_EQ(job.shown().pauses.count, 4);
}

TEST_F(ByHand, FreesQuestionsAForkAndTheEndDoNotWakeIt) {
  Daemon& daemon = start(small_pool());
  Sleeper job{daemon, "job"};
  job.alloc(20_MiB);
  const std::string large = job.alloc(100_MiB);
  job.must("graph 1024");
  job.must("count 1000000");
  ASSERT_TRUE(exits(job.pause(), 0));
  job.must("harmless");
  job.must("fork-and-call");
  (void)daemon.machine().take_violations();
  job.must("free " + large);
  ASSERT_EVENTUALLY(job.shown().paused < 40_MiB);
  EXPECT_TRUE(exits(job.process().wait(), 0));
}

TEST_F(ByHand, APausedClientCanBeClosed) {
  Daemon& daemon = start(small_pool());
  Sleeper job{daemon, "job"};
  job.alloc(20_MiB);
  ASSERT_TRUE(exits(job.pause(), 0));
  job.must("close");
  job.must("count 1000");
  ASSERT_EVENTUALLY(!job.is_paused());
}

TEST_F(ByHand, AGraphFindsWhatItKeptInABlockThatWasFreed) {
  Daemon& daemon = start(small_pool());
  Sleeper job{daemon, "job"};
  const std::string out = job.must("graph 3000000");
  job.must("pause");
  job.must("replay " + out);
  job.must("pause");
  job.must("check");
}

TEST_F(ByHand, WhatIsLentRetainedOrCountedStaysAndIsReported) {
  Daemon& daemon = start(small_pool());
  Sleeper job{daemon, "job"};
  job.must("lend " + job.alloc(1_MiB));
  job.must("retain " + job.alloc(64_MiB));
  job.must("count 20000000");
  const Bytes before = job.held();
  const Outcome paused = job.pause();
  EXPECT_TRUE(mentions(paused.out, {"What cannot move", "counted", "lent or exported"}));
  EXPECT_TRUE(job.held() > 23_MiB && job.held() < before) << to_text(job.held());
  EXPECT_EQ(job.shown().pauses.stayed, job.held());
  ASSERT_TRUE(exits(job.resume(), 0));
  job.must("check");
}

TEST_F(ByHand, NoProcessOfAJobUnmapsUntilAllHaveDrained) {
  Daemon& daemon = start(small_pool("", 2));
  Sleeper first{daemon, "job"};
  Sleeper second{daemon, "job"};
  first.alloc(20_MiB, 1);
  second.alloc(30_MiB);
  second.must("hold");
  second.alloc(1_MiB);
  const auto unmaps = daemon.machine().calls(sim::Call::unmap);
  const auto queries = daemon.machine().calls(sim::Call::event_query, second.pid());
  const auto pause = daemon.start_cli({"pause", "job"});
  ASSERT_EVENTUALLY(daemon.machine().calls(sim::Call::event_query, second.pid()) > queries + 50);
  EXPECT_EQ(daemon.machine().calls(sim::Call::unmap), unmaps);
  second.must("let-go");
  ASSERT_TRUE(exits(pause->wait(), 0));
  EXPECT_EQ(first.held(), 0_B);
  ASSERT_TRUE(exits(first.resume(), 0));

  // A call of either wakes both.
  first.must("pause");
  second.must("check");
  ASSERT_EVENTUALLY(!first.is_paused());
  EXPECT_EQ(first.shown().usage().live, 51_MiB);
  first.must("check");
}

TEST_F(ByHand, EachRefusalSaysWhatToDoAndLeavesTheJobRunning) {
  Daemon& daemon = start(small_pool("paused_capacity = '30m'"));
  EXPECT_TRUE(exits(daemon.cli({"pause", "nobody"}), 1, {"There is no job"}));
  EXPECT_TRUE(
      exits(daemon.cli({"run", "--pause", "idle", "--no-preload", "true"}), 2, {"preload"}));
  EXPECT_TRUE(exits(daemon.cli({"run", "--pause", "always", "true"}), 2, {"never or idle"}));

  Sleeper unwilling{daemon, "unwilling", {"--preload"}};
  unwilling.alloc(1_MiB);
  EXPECT_TRUE(exits(unwilling.pause(), 1, {"does not allow", "--pause idle"}));
  EXPECT_TRUE(answers(unwilling.ask("pause"), Status::denied, {"--pause idle"}));
  ASSERT_TRUE(exits(daemon.cli({"set", "unwilling", "--pause", " Idle"}), 0));
  EXPECT_TRUE(exits(unwilling.pause(), 0));

  TestClient ungated{daemon, {{"job", "ungated"}, {"pause", "idle"}}};
  ungated.malloc(1_MiB);
  EXPECT_TRUE(exits(daemon.cli({"pause", "ungated"}), 1, {"Nothing would wake its process"}));

  Sleeper large{daemon, "large"};
  large.alloc(30_MiB);
  EXPECT_TRUE(
      exits(large.pause(), 1, {"needs 30.0 MiB", "29.0 MiB is left of the daemon's paused_c"}));
  large.must("check");

  Sleeper other_context{daemon, "other"};
  other_context.alloc(1_MiB);
  other_context.must("context");
  EXPECT_TRUE(exits(other_context.pause(), 1, {"has called cuCtxCreate"}));
  EXPECT_TRUE(mentions(daemon.cli({"status", "other"}).out, {"will not be paused", "cuCtxCreate"}));
  other_context.must("check");
}

TEST_F(ByHand, StatusHistoryAndTheMetricsShowIt) {
  Daemon& daemon = start(small_pool());
  {
    Sleeper job{daemon, "job"};
    job.alloc(20_MiB);
    job.must("pause");
    job.must("check");
    ASSERT_EVENTUALLY(!job.is_paused());
    job.must("pause");
    EXPECT_TRUE(mentions(daemon.cli({"status"}).out, {"PAUSED", "paused for", "Paused by itself"}));
    EXPECT_TRUE(mentions(daemon.cli({"status", "job"}).out, {"2 times", "to wake"}));
    const std::string metrics = daemon.metrics();
    EXPECT_EQ(metric(metrics, "vrampool_job_state", "paused"), 1);
    // It waits for nothing, so no alert is due.
    EXPECT_EQ(metric(metrics, "vrampool_job_blocked_seconds"), 0);
    EXPECT_EQ(metric(metrics, "vrampool_job_pause_info", "by itself"), 1);
    EXPECT_EQ(metric(metrics, "vrampool_paused_bytes"), 20 << 20);
    EXPECT_EQ(metric(metrics, "vrampool_job_pause_moved_bytes_total"), 40 << 20);
    EXPECT_GT(metric(metrics, "vrampool_job_waking_seconds_total"), 0);
    ASSERT_TRUE(exits(job.process().wait(), 0));
  }
  ASSERT_EVENTUALLY(daemon.status().jobs.empty());
  EXPECT_TRUE(mentions(daemon.cli({"history"}).out, {"job was paused 2 times, the last by itself",
                                                     "moved 40.0 MiB", "to wake"}));
}

}  // namespace
}  // namespace vrampool::test
