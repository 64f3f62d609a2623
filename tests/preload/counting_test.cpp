// Every kind of allocation, by every way to the driver.
#include "tests/preload/fixture.hpp"

namespace vrampool::test {
namespace {

std::string name_of(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::erase(name, '-');
  return name;
}

class ParamTest : public PoolTest, public testing::WithParamInterface<std::string> {};

using EachKind = ParamTest;
INSTANTIATE_TEST_SUITE_P(Preload, EachKind,
                         testing::Values("linear", "pitched", "array", "array-3d", "mipmapped",
                                         "async", "vmm", "retained"),
                         name_of);

TEST_P(EachKind, IsTheJobsAtOnceObeysItsLimitAndIsGoneWhenFreed) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "96m"}}};
  const std::string block = program.alloc(64_MiB, GetParam());
  EXPECT_EQ(program.counted(), 64_MiB);
  EXPECT_EQ(daemon.machine().bytes_in_use(0), (64_MiB).count());
  EXPECT_EQ(program.try_alloc(64_MiB, GetParam()), Status::out_of_memory);
  EXPECT_EQ(daemon.machine().bytes_in_use(0), (64_MiB).count());
  program.alloc(32_MiB, GetParam());
  EXPECT_EQ(program.shown().usage.held, 96_MiB);

  program.drop(block);
  program.must("sync");
  // No call shows that a stream-ordered pool has shrunk.
  ASSERT_EVENTUALLY(GetParam() != "async" || program.counted() == 32_MiB);
  EXPECT_EQ(program.counted(), 32_MiB);
  EXPECT_EQ(program.shown().usage.idle, 64_MiB);
}

using EachWay = ParamTest;
INSTANTIATE_TEST_SUITE_P(Preload, EachWay,
                         testing::Values("link", "dlsym", "proc", "per-thread", "runtime"),
                         name_of);

TEST_P(EachWay, ToTheDriverIsCounted) {
  if (SANITIZED && GetParam() == "runtime")
    GTEST_SKIP() << "`vrampool` would load it before the sanitizer";
  Daemon& daemon = start();
  Counted program{daemon,
                  "a",
                  {.options = {"--limit", "100m"},
                   .environment = GetParam() == "runtime" ? Words{sim::preload_runtime()} : Words{},
                   .command = {test::program("cuda_program"), GetParam()}}};
  for (const char* kind : {"linear", "async", "vmm"}) program.alloc(32_MiB, kind);
  EXPECT_EQ(program.counted(), 96_MiB);
  EXPECT_EQ(program.try_alloc(32_MiB), Status::out_of_memory);
}

using Counting = PoolTest;

TEST_F(Counting, ShowsInTheStatusTheMetricsAndWhy) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "64m"}}};
  program.alloc(48_MiB);
  program.alloc(4_GiB, "managed");
  EXPECT_EQ(program.try_alloc(32_MiB), Status::out_of_memory);

  EXPECT_TRUE(mentions(daemon.cli({"status"}).out, {"COUNTED", "48.0 MiB", "MANAGED", "4.00 GiB"}));
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_job_counted_bytes"), 48 << 20);
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_job_managed_bytes"), (4_GiB).count());
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_job_allocations_total"), 1 + 1);
  EXPECT_TRUE(
      mentions(daemon.cli({"why", "a"}).out, {"its limit is 64.0 MiB", "48.0 MiB of it counted"}));
  EXPECT_TRUE(mentions(program.process().err(), {"its limit is 64.0 MiB", "vrampool why"}));
}

TEST_F(Counting, ManagedMemoryIsShownAndNeverRefused) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "16m"}}};
  const std::string block = program.alloc(2_GiB, "managed");
  EXPECT_EQ(program.shown().managed, 2_GiB);
  EXPECT_EQ(program.shown().usage.held, 0_B);
  program.drop(block);
  EXPECT_EQ(program.shown().managed, 0_B);
}

TEST_F(Counting, HostMemoryAndAGpuOutsideThePoolAreLeftAlone) {
  Daemon& daemon = start({.config = "devices = [1]"});
  Counted program{daemon, "a", {{"--limit", "16m"}}};
  program.alloc(64_MiB);
  program.must("context 1");
  program.alloc(64_MiB, "host-vmm");
  EXPECT_EQ(daemon.held(), 0_B);
  EXPECT_EQ(program.try_alloc(64_MiB), Status::out_of_memory);
}

TEST_F(Counting, EachGpuHasItsOwnCredit) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "64m"}, {"CUDA_VISIBLE_DEVICES=3,1"}}};
  const std::string first = program.alloc(64_MiB);
  program.must("context 1");
  program.alloc(32_MiB, "async");
  EXPECT_EQ(daemon.device(3).usage.live, 64_MiB);
  program.drop(first);
  EXPECT_EQ(daemon.device(3).usage.live, 0_B);
  EXPECT_EQ(daemon.device(1).usage.live, 32_MiB);
}

TEST_F(Counting, APoolCountsByWhatItHasReservedAndIsTrimmedBeforeARefusal) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "128m"}}};
  program.drop(program.alloc(100_MiB, "pool"));
  program.must("sync");
  EXPECT_EQ(program.counted(), 128_MiB);
  program.drop(program.alloc(120_MiB, "pool"));
  program.must("sync");
  program.alloc(128_MiB);
  EXPECT_EQ(program.counted(), 128_MiB);
}

TEST_F(Counting, WhatOnePoolHasToSpareExcusesNoOthersGrowth) {
  Daemon& daemon = start();
  Counted program{daemon, "a"};
  program.alloc(30_MiB, "pool");
  for (int block = 0; block < 3; ++block) program.alloc(1_MiB, "async");
  program.must("adopt-pool");
  program.alloc(16_MiB, "async");
  EXPECT_EQ(program.counted(), 96_MiB);
  program.alloc(1_MiB, "async");

  // The stream says which GPU, and not the current context.
  program.must("context 1");
  program.must("stream");
  program.must("context 0");
  program.alloc(1_MiB, "async");
  EXPECT_EQ(daemon.device(1).usage.live, 32_MiB);
  ASSERT_EVENTUALLY(metric(daemon.metrics(), "vrampool_job_allocations_total") == 7);
}

TEST_F(Counting, APoolThatCannotReuseWhatItHasSparePassesTheLimitOnlyOnce) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "256m"}}};
  program.must("stream");
  program.drop(program.alloc(128_MiB, "pool"));
  program.must("stream");
  for (int block = 0; block < 5; ++block) program.try_alloc(128_MiB, "pool");
  EXPECT_LE(daemon.machine().bytes_in_use(0), (384_MiB).count());
}

TEST_F(Counting, OnePoolIsTrimmedForAnother) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "128m"}}};
  program.drop(program.alloc(96_MiB, "pool"));
  program.must("sync");
  program.alloc(96_MiB, "async");
}

TEST_F(Counting, ReadingAPoolBreaksNoCapture) {
  Daemon& daemon = start();
  Counted program{daemon, "a"};
  program.alloc(32_MiB, "async");
  program.must("stream");
  program.must("capture");
  program.info();
  // Each of the counter's own rounds asks whether there is a context.
  const auto rounds = [&, pid = program.pid()] {
    return daemon.machine().calls(sim::Call::device_query, pid);
  };
  const int64_t before = rounds();
  ASSERT_EVENTUALLY(rounds() > before);
  program.must("end-capture");
}

TEST_F(Counting, ThreadsThatAskAtOnceGetAllThatFitsAndNoMore) {
  Daemon& daemon = start();
  for (const int threads : {4, 4, 4, 4, 128}) {
    Counted program{daemon, "a", {{"--limit", "256m"}}};
    EXPECT_EQ(program.must(text("together {} {}", threads, (256 << 20) / std::min(threads, 32))),
              std::to_string(std::min(threads, 32)));
    program.process().wait();
  }
}

TEST_F(Counting, AGraphsMemoryCountsOnceTheDriverHasTakenIt) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "32m"}}};
  program.must(text("graph {}", (64_MiB).count()));
  ASSERT_EVENTUALLY(program.counted() == 64_MiB);
  EXPECT_EQ(program.try_alloc(2_MiB), Status::out_of_memory);
}

TEST_F(Counting, BlocksEndWithTheirContextAndHandlesDoNot) {
  Daemon& daemon = start();
  Counted program{daemon, "a"};
  program.alloc(2_MiB, "vmm");
  program.alloc(4_MiB);
  program.must("create 0");
  program.alloc(8_MiB);
  program.alloc(16_MiB, "array");
  program.must("destroy");
  EXPECT_EQ(program.counted(), 6_MiB);

  program.must("context 0");
  program.must("release 0");
  EXPECT_EQ(program.counted(), 6_MiB);
  program.must("release 0");
  EXPECT_EQ(program.counted(), 2_MiB);

  program.must("context 0");
  program.alloc(32_MiB);
  program.must("reset 0");
  EXPECT_EQ(program.counted(), 2_MiB);
  EXPECT_EQ(daemon.machine().bytes_in_use(0), (2_MiB).count());
}

TEST_F(Counting, ACallThatTheDriverRefusesGivesItsOwnErrorAndCostsNothing) {
  Daemon& daemon = start();
  Counted program{daemon, "a"};
  const std::string block = program.alloc(16_MiB);
  daemon.machine().fail(sim::Call::alloc, CUDA_ERROR_ECC_UNCORRECTABLE);
  EXPECT_EQ(static_cast<int>(program.try_alloc(8_MiB)), CUDA_ERROR_ECC_UNCORRECTABLE);
  daemon.machine().fail(sim::Call::free, CUDA_ERROR_ECC_UNCORRECTABLE);
  EXPECT_NE(program.ask("free " + block).status, Status::ok);
  EXPECT_EQ(program.counted(), 16_MiB);
  program.drop(block);
  EXPECT_EQ(program.shown().usage.idle, program.shown().usage.held);
}

TEST_F(Counting, ThreadsThatAllocateUnderReclaimsAndRestartsLeaveNothing) {
  Daemon& daemon = start({.capacity = "2g"});
  Counted program{daemon, "a"};
  program.send("churn 8 300");
  for (int round = 1; !program.has_answer(); ++round) {
    daemon.cli({"trim"});
    if (round % 5 == 1) daemon.restart();
  }
  EXPECT_EQ(program.receive().status, Status::ok);
  program.must("sync");
  ASSERT_EVENTUALLY(daemon.cli({"trim"}).exit_code == 0 && !daemon.held());
}

}  // namespace
}  // namespace vrampool::test
