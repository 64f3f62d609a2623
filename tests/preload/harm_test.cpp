// A program does under the preload what it does without.
#include "tests/preload/fixture.hpp"

namespace vrampool::test {
namespace {

using NoHarm = PoolTest;

TEST_F(NoHarm, TheLoaderAnswersAsItDoesWithoutUs) {
  Daemon& daemon = start();
  const Words command{program("look_ups"), program("libcuda_plugin.so")};
  const Outcome bare = Process{command, daemon.environment()}.wait();
  ASSERT_TRUE(mentions(bare.out, {"by default, cuInit: missing", "allocation: 0"}));
  // A sanitizer's own dlsym would be the caller.
  ASSERT_TRUE(SANITIZED || mentions(bare.out, {"its_own: 1", "driver_next: 1"}));
  const Outcome ours = Process{command, daemon.environment() + preloaded}.wait();
  EXPECT_TRUE(exits(ours, 0));
  EXPECT_EQ(ours.out + ours.err, bare.out + bare.err);
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_device_grants_total"), 1);
}

TEST_F(NoHarm, EveryArgumentArrivesAndACallThatTheTableLacksWorks) {
  const Outcome bare = Process{{program("future_program")}}.wait();
  ASSERT_TRUE(mentions(bare.out,
                       {"0x1 2 3 4 5 6 7 8 0x9 0xa 0xb\n719", "0.5 2.25", "stack 3", "42\n0 43"}));
  const Outcome ours = Process{{program("future_program")}, preloaded}.wait();
  EXPECT_TRUE(exits(ours, 0));
  EXPECT_EQ(ours.out + ours.err, bare.out);
}

TEST_F(NoHarm, AProcessThatNeverStartsCudaGetsNoThreadNoSocketAndOneLibrary) {
  Daemon& daemon = start();
  const Words command{
      "/bin/sh", "-c",
      "ls /proc/$$/task | wc -l; ls /proc/$$/fd; grep -o '[^/]*[.]so.*' /proc/$$/maps | sort -u"};
  const Outcome bare = Process{command, daemon.environment()}.wait();
  Outcome ours = Process{command, daemon.environment() + preloaded}.wait();
  const std::string library = "libvrampool-preload.so\n";
  ASSERT_TRUE(mentions(ours.out, {library}));
  EXPECT_EQ(ours.out.erase(ours.out.find(library), library.size()), bare.out);
}

TEST_F(NoHarm, WithNoDaemonItSaysSoOnceAndCountsNothing) {
  const sim::Machine machine{{.gpus = 1, .memory_per_gpu = sim::gib}};
  TestClient program{{test::program("cuda_program")}, machine.environment() + preloaded};
  program.must("context 0");
  for (const char* kind : {"linear", "vmm", "async"})
    program.must(text("alloc {} {}", kind, 256 << 20));
  EXPECT_EQ(program.must("info"), text("{} {}", 256 << 20, 1 << 30));
  const Outcome outcome = program.process().wait();
  EXPECT_TRUE(exits(outcome, 0, {"not counted"}));
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1);
}

TEST_F(NoHarm, AnotherPreloadOnEitherSideSeesItsCallsAndNothingCountsTwice) {
  Daemon& daemon = start();
  const std::string other = program("libother_preload.so");
  for (const std::string& order : {other + ":" PRELOAD, PRELOAD ":" + other}) {
    for (const std::string way : {"next", "handle"}) {
      TestClient program{{test::program("cuda_program")},
                         daemon.environment() +
                             Words{preloaded[1], "LD_PRELOAD=" + order, "OTHER_PRELOAD=" + way}};
      program.must("context 0");
      program.must(text("alloc linear {}", 32 << 20));
      EXPECT_EQ(daemon.device().usage.live, 32_MiB) << order << ' ' << way;
      EXPECT_LE(daemon.held(), 48_MiB);
      EXPECT_EQ(program.process().wait().err, "the other preload saw 33554432 bytes\n");
      ASSERT_EVENTUALLY(!daemon.held());
    }
  }
}

TEST_F(NoHarm, AProgramWithASanitizerIsCountedAndReportsNothing) {
  if (SANITIZED) GTEST_SKIP() << "Every other test shows that in this build";
  Daemon& daemon = start({.capacity = "2g"});
  for (const std::string sanitizer : {"address", "thread"}) {
    Counted program{
        daemon, sanitizer, {.command = {test::program("cuda_program_" + sanitizer), "dlsym"}}};
    program.alloc(32_MiB);
    EXPECT_EQ(program.counted(), 32_MiB);
    program.must("churn 8 100");
    const Outcome outcome = program.process().wait();
    EXPECT_TRUE(exits(outcome, 0));
    EXPECT_EQ(outcome.err, "");
  }
}

TEST_F(NoHarm, TheLibrarysOwnCallsAndADaemonsAreNotCounted) {
  Daemon& daemon = start();
  const Outcome outcome =
      daemon.cli({"run", "--preload", "--job", "outer", "--", program("vrampool"), "run",
                  "--standalone", "--", program("vrampool"), "replay", "--verify",
                  daemon.folder().write("trace", "a 1 67108864 0\nf 1\n")});
  EXPECT_TRUE(exits(outcome, 0));
  EXPECT_EQ(metric(daemon.metrics(), "vrampool_device_grants_total"), 0);
}

}  // namespace
}  // namespace vrampool::test
