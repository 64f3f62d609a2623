// A process with both a heap and allocations of its own, as PyTorch with NCCL is.
#include "tests/preload/fixture.hpp"

namespace vrampool::test {
namespace {

using BesideAHeap = PoolTest;

TEST_F(BesideAHeap, CountedMemoryIsShownAndIsUnderNoLimit) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "64m"}}};
  program.must("connect");
  program.alloc(100_MiB);
  program.alloc(64_MiB, "heap");
  EXPECT_EQ(program.counted(), 100_MiB);
  EXPECT_EQ(program.shown().usage.live, 164_MiB);
  EXPECT_EQ(program.try_alloc(2_MiB, "heap"), Status::out_of_memory);

  const JobSnapshot job = daemon.job("a");
  ASSERT_EQ(job.clients.size(), 2) << "`run`, and the program once";
  EXPECT_EQ(job.clients.back().held, job.usage().held);

  daemon.restart();
  ASSERT_EVENTUALLY(daemon.job("a").clients.size() == 2 &&
                    daemon.job("a").clients.back().connected);
  program.alloc(100_MiB);
  EXPECT_EQ(program.counted(), 200_MiB);
}

TEST_F(BesideAHeap, ItTakesTheJobsOwnCacheBeforeANeighbours) {
  Daemon& daemon = start({.capacity = "512m"});
  TestClient neighbour{daemon, {{"job", "b"}, {"peak", "none"}}};
  neighbour.churn(200_MiB);
  const Bytes theirs = daemon.held();
  Counted program{daemon, "a", {{"--peak", "none"}}};
  program.must("connect");
  program.drop(program.alloc(280_MiB, "heap"));
  program.alloc(200_MiB);
  EXPECT_EQ(daemon.job("b").usage().held, theirs);
  program.alloc(200_MiB);
  EXPECT_LT(daemon.job("b").usage().held, theirs);
}

TEST_F(BesideAHeap, ItMayUseTheHeadroomAsItDidUncounted) {
  Daemon& daemon =
      start({.capacity = "",
             .config = "headroom = '128m'",
             .machine = {.gpus = 1, .memory_per_gpu = sim::gib, .context_bytes = 128 * sim::mib}});
  Counted program{daemon, "a"};
  program.must("connect");
  program.alloc(768_MiB, "heap");
  program.alloc(100_MiB);
  EXPECT_EQ(daemon.device().outside, 128_MiB);
}

TEST_F(BesideAHeap, TheJobStillTakesTurnsAndItsClaimHasBoth) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--peak", "200m"}}};
  program.must("connect");
  program.alloc(32_MiB);
  program.alloc(64_MiB, "heap");
  EXPECT_EQ(program.shown().claim, 200_MiB);
  EXPECT_EQ(daemon.device().free, 824_MiB);
}

TEST_F(BesideAHeap, CreditDoesNotHideADeadlock) {
  Daemon& daemon = start({.capacity = "512m", .config = "wait = 'forever'\npeak = 'none'"});
  Counted first{daemon, "a"};
  Counted second{daemon, "b"};
  for (Counted* each : {&first, &second}) {
    each->must("connect");
    each->alloc(200_MiB);
  }
  first.start_alloc(200_MiB, "heap");
  ASSERT_TRUE(daemon.job_becomes("a", "waiting"));
  EXPECT_EQ(second.try_alloc(200_MiB, "heap"), Status::out_of_memory);
  EXPECT_EQ(daemon.failures().at(0).cause, "deadlock");
  second.process().wait();
  EXPECT_EQ(first.receive().status, Status::ok);
}

}  // namespace
}  // namespace vrampool::test
