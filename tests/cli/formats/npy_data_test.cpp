// How the tiles cover an array. tests/python/test_segments.py compares whole files with NumPy.
#include "cli/formats/npy_data.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace vrampool::cli {
namespace {

// Item by item, from each one's index on every axis.
std::string in_c_order(const Shape& shape, size_t item_bytes, const std::string& fortran) {
  std::string result;
  for (uint64_t item = 0; item < fortran.size() / item_bytes; ++item) {
    uint64_t rest = item;
    uint64_t place = 0;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      place = place * shape[axis] + rest % shape[axis];
    }
    result += fortran.substr(place * item_bytes, item_bytes);
  }
  return result;
}

TEST(NpyData, InFortranOrderIsTurnedWhateverItsShapeAndTheBuffer) {
  std::mt19937_64 random{1};
  for (int round = 0; round < 300; ++round) {
    NpyHeader header{.dtype = all_dtypes()[random() % all_dtypes().size()], .fortran_order = true};
    header.shape.resize(random() % 5);
    for (uint64_t& size : header.shape) size = random() % (header.shape.size() < 3 ? 70 : 9);
    std::string file(size_of(header.dtype, header.shape)->count(), '\0');
    std::ranges::generate(file, [&] { return static_cast<char>(random()); });
    const Bytes piece{16 + random() % (uint64_t{2} << random() % 16)};
    SCOPED_TRACE(text("{} {} by {}", header.dtype.name, shape_text(header.shape), piece));

    std::string segment(file.size(), '\0');
    size_t moved = 0;
    const auto read = [&](Bytes offset, std::span<char> to) -> Result<> {
      EXPECT_LE(to.size(), piece.count());
      moved += file.copy(to.data(), to.size(), offset.count());
      return {};
    };
    const auto write = [&](Bytes offset, std::span<const char> from) -> Result<> {
      segment.replace(offset.count(), from.size(), from.data(), from.size());
      moved += from.size();
      return {};
    };
    ASSERT_TRUE(copy_npy_data(header, piece, read, write));
    ASSERT_TRUE(segment == in_c_order(header.shape, header.dtype.item_bytes, file));
    ASSERT_EQ(moved, 2 * file.size());
  }
}

TEST(NpyData, MovesInLongRunsHoweverWideOrTallItIs) {
  for (const Shape& shape : {Shape{2, 1 << 19}, Shape{1 << 19, 2}, Shape{1000, 1000},
                             Shape{3, 300, 1, 400, 3}, Shape(16, 2)}) {
    const NpyHeader header{.dtype = *parse_dtype("uint8"), .shape = shape, .fortran_order = true};
    size_t calls = 0;
    const auto count = [&](Bytes, auto) -> Result<> {
      ++calls;
      return {};
    };
    ASSERT_TRUE(copy_npy_data(header, 16_KiB, count, count));
    // At best a run has 128 items, on each of the two sides.
    EXPECT_LT(calls, 2 * size_of(header.dtype, shape)->count() / 64) << shape_text(shape);
  }
}

}  // namespace
}  // namespace vrampool::cli
