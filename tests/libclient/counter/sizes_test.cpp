#include "libclient/counter/sizes.hpp"

#include <gtest/gtest.h>

namespace vrampool::counter {
namespace {

TEST(CountedSizes, SmallBlocksSharePagesAndLargeOnesDoNot) {
  EXPECT_EQ(size_of_block(1_B, 2_MiB), 512_B);
  EXPECT_EQ(size_of_block(1_MiB, 2_MiB), 1_MiB);
  EXPECT_EQ(size_of_block(1_MiB + 1_B, 2_MiB), 2_MiB);
  EXPECT_EQ(size_of_block(5_MiB, 2_MiB), 6_MiB);
}

TEST(CountedSizes, AnArrayHasItsElementsOnEachLevel) {
  EXPECT_EQ(bytes_of_array({1024, 0, 0, CU_AD_FORMAT_HALF, 2}), 4_KiB);
  EXPECT_EQ(bytes_of_array({1024, 1024, 0, CU_AD_FORMAT_BC1_UNORM, 4}), 512_KiB);
  EXPECT_EQ(bytes_of_array({4, 4, 4, CU_AD_FORMAT_FLOAT, 1}, 3), 4_B * (64 + 8 + 1));
  EXPECT_EQ(bytes_of_array({4, 4, 4, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_LAYERED}, 3),
            4_B * (64 + 16 + 4));
  EXPECT_EQ(bytes_of_array({4, 4, 4, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SPARSE}), 0_B);
}

TEST(CountedSizes, NoShapeOverflows) {
  EXPECT_EQ(bytes_of_rows(1ULL << 32, 1ULL << 32), max_size);
  EXPECT_EQ(bytes_of_array({SIZE_MAX, SIZE_MAX, SIZE_MAX, CU_AD_FORMAT_FLOAT, UINT_MAX}, UINT_MAX),
            max_size);
}

}  // namespace
}  // namespace vrampool::counter
