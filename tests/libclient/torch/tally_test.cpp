#include "libclient/torch/tally.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace vrampool::adapter {
namespace {

constexpr size_t mebibyte = 1 << 20;

TEST(BlockCounter, CountsABlockInItsOwnSizeClassAndInAll) {
  BlockCounter counter;
  counter.add(mebibyte);
  counter.add(mebibyte + 1);
  counter.remove(mebibyte);
  const Tally tally = counter.tally();
  EXPECT_EQ(tally.blocks[small_sizes].freed, 1);
  EXPECT_EQ(tally.requested[large_sizes].current, mebibyte + 1);
  EXPECT_EQ(tally.rounded[all_sizes].current, mebibyte + 512);
  EXPECT_EQ(tally.rounded[all_sizes].peak, 2 * mebibyte + 512);
}

TEST(BlockCounter, LosesNoCountBetweenThreads) {
  BlockCounter counter;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread{[&] {
      for (int i = 0; i < 500'000; ++i) counter.add(1000);
    }};
  }
  threads.clear();
  EXPECT_EQ(counter.tally().blocks[all_sizes].current, 2'000'000);
}

TEST(BlockCounter, ServesOneDeviceWhileAnotherIsLocked) {
  std::array<BlockCounter, 2> devices;
  devices[0].for_each_stat([&](auto& /*stat*/) { devices[1].add(1000); });
  EXPECT_GT(devices[1].tally().blocks[all_sizes].current, 0);
}

}  // namespace
}  // namespace vrampool::adapter
