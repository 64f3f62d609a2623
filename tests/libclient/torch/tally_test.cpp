#include "libclient/torch/tally.hpp"

#include <gtest/gtest.h>

namespace vrampool::adapter {
namespace {

constexpr size_t mebibyte = 1 << 20;

TEST(Tally, CountsABlockInItsOwnSizeClassAndInAll) {
  Tally tally;
  tally.add(mebibyte);
  tally.add(mebibyte + 1);
  tally.remove(mebibyte);
  EXPECT_EQ(tally.blocks[small_sizes].freed, 1);
  EXPECT_EQ(tally.requested[large_sizes].current, mebibyte + 1);
  EXPECT_EQ(tally.rounded[all_sizes].current, mebibyte + 512);
  EXPECT_EQ(tally.rounded[all_sizes].peak, 2 * mebibyte + 512);
}

}  // namespace
}  // namespace vrampool::adapter
