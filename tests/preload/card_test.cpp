// The card that a counted program is shown.
#include "tests/preload/fixture.hpp"

namespace vrampool::test {
namespace {

using CountedCard = PoolTest;

TEST_F(CountedCard, IsTheLimitForGoodAndShowsTheProgramsOwnBlocksAtOnce) {
  Daemon& daemon = start();
  Counted program{daemon, "a", {{"--limit", "256m"}}};
  EXPECT_EQ(program.info(), std::pair(256_MiB, 256_MiB));
  const std::string block = program.alloc(100_MiB);
  EXPECT_EQ(program.info(), std::pair(156_MiB, 256_MiB));

  ASSERT_TRUE(exits(daemon.cli({"set", "a", "--limit", "128m"}), 0));
  ASSERT_EVENTUALLY(program.info() == std::pair(28_MiB, 256_MiB));
  EXPECT_EQ(program.must("total 0"), std::to_string((256_MiB).count()));
  program.drop(block);
  EXPECT_EQ(program.info().first, 128_MiB);
}

TEST_F(CountedCard, WithNoLimitIsTheGpuLessWhatOthersHaveOrArePromised) {
  Daemon& daemon = start(whole_gpu());
  Counted guaranteed{daemon, "b", {{"--guarantee", "256m"}}};
  Counted program{daemon, "a"};
  EXPECT_EQ(program.info(), std::pair(768_MiB, 1_GiB));
  // With no daemon to tell of it.
  daemon.process().freeze();
  daemon.machine().set_outside_bytes(0, 900 * sim::mib);
  EXPECT_EQ(program.info().first, 124_MiB);
  daemon.process().signal(SIGCONT);
}

TEST_F(CountedCard, HasTheCacheOfANeighbourAtRestAsFree) {
  Daemon& daemon = start({.capacity = "",
                          .config = "headroom = '0'",
                          .machine = {.gpus = 1, .memory_per_gpu = 512 * sim::mib}});
  TestClient neighbour{daemon, {{"job", "b"}}};
  neighbour.churn(400_MiB);
  ASSERT_EVENTUALLY(daemon.job("b").inactive_for > 7s);
  Counted program{daemon, "a"};
  ASSERT_GE(daemon.machine().bytes_in_use(0), (400_MiB).count());
  EXPECT_EQ(program.info().first, 512_MiB);
  program.alloc(512_MiB);
}

}  // namespace
}  // namespace vrampool::test
