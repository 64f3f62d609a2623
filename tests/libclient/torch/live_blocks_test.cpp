#include "libclient/torch/live_blocks.hpp"

#include <gtest/gtest.h>

namespace vrampool::adapter {
namespace {

Block block_at(uintptr_t address, uint8_t device) {
  return {reinterpret_cast<void*>(address), 1000, device, false};
}

TEST(LiveBlocks, FindsAndCountsNeighboursOfDifferentDevices) {
  LiveBlocks blocks;
  blocks.set_device_count(3);
  for (uintptr_t i = 1; i <= 3000; ++i) blocks.add(block_at(i * 1024, i % 3));
  EXPECT_EQ(blocks.tally(2).requested[all_sizes].current, 1000 * 1000);
  for (uintptr_t i = 1; i <= 3000; ++i) {
    const Block block = block_at(i * 1024, i % 3);
    ASSERT_EQ(blocks.remove(block.address).device, i % 3);
    ASSERT_EQ(blocks.find(block.address).address, nullptr);
  }
  for (const int device : {0, 1, 2}) EXPECT_EQ(blocks.tally(device).blocks[all_sizes].current, 0);
}

TEST(LiveBlocks, KnowsNoBlockBeforeCudaHasStarted) {
  EXPECT_EQ(LiveBlocks{}.remove(block_at(1024, 0).address).address, nullptr);
}

TEST(LiveBlocks, ServesOneDeviceWhileAnotherIsLocked) {
  LiveBlocks blocks;
  blocks.set_device_count(2);
  const Block block = block_at(1024, 1);
  blocks.for_each_stat(0, [&](auto& /*stat*/) {
    blocks.add(block);
    EXPECT_EQ(blocks.remove(block.address).address, block.address);
  });
}

}  // namespace
}  // namespace vrampool::adapter
