// An array in Fortran order is turned tile by tile. Whole rows at a time would not do: each row of
// a wide array has an item in every page of the file.
#include "cli/formats/npy_data.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace vrampool::cli {
namespace {

// Sizes, positions and strides count items, with one number for each axis.
enum class Order : uint8_t { c, fortran };

uint64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), uint64_t{1}, std::multiplies{});
}

// The axis that changes `nth` fastest.
size_t axis_of(const Shape& shape, Order order, size_t nth) {
  return order == Order::fortran ? nth : shape.size() - 1 - nth;
}

Shape strides_of(const Shape& shape, Order order) {
  Shape strides(shape.size());
  uint64_t stride = 1;
  for (size_t nth = 0; nth < shape.size(); ++nth) {
    const size_t axis = axis_of(shape, order, nth);
    strides[axis] = std::exchange(stride, stride * shape[axis]);
  }
  return strides;
}

uint64_t offset_of(const Shape& position, const Shape& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), uint64_t{0});
}

// Moves `position` on to the next box of the size `step` in `shape`. False after the last.
bool advance(Shape& position, const Shape& step, const Shape& shape, Order order) {
  for (size_t nth = 0; nth < shape.size(); ++nth) {
    const size_t axis = axis_of(shape, order, nth);
    position[axis] += step[axis];
    if (position[axis] < shape[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

// A box of at most `most` items, whose runs are as long as they can be in both orders at once.
Shape tile_of(const Shape& shape, uint64_t most) {
  Shape tile(shape.size(), 1);
  const auto widen = [&](Order order, uint64_t up_to) {
    for (size_t nth = 0; nth < shape.size(); ++nth) {
      const size_t axis = axis_of(shape, order, nth);
      tile[axis] = std::min(shape[axis], up_to / (count_of(tile) / tile[axis]));
    }
  };
  widen(Order::fortran, static_cast<uint64_t>(std::sqrt(most)));
  widen(Order::c, most);
  return tile;
}

struct Box {
  Shape origin;
  Shape size;
};

// Calls `move(offset, part)` for each part of `box` that lies in one piece in an array of `shape`.
// `buffer` holds the box in the array's order.
template <class Move>
Result<> each_run(const Shape& shape, Order order, const Box& box, std::span<char> buffer,
                  const Move& move) {
  const uint64_t item_bytes = buffer.size() / count_of(box.size);
  Shape run(shape.size(), 1);
  for (size_t nth = 0; nth < shape.size(); ++nth) {
    const size_t axis = axis_of(shape, order, nth);
    run[axis] = box.size[axis];
    if (run[axis] != shape[axis]) break;
  }
  const Shape strides = strides_of(shape, order);
  const uint64_t first = offset_of(box.origin, strides);
  const uint64_t run_bytes = count_of(run) * item_bytes;
  Shape position(shape.size());
  do {
    TRY(move(Bytes{(first + offset_of(position, strides)) * item_bytes}, buffer.first(run_bytes)));
    buffer = buffer.subspan(run_bytes);
  } while (advance(position, run, box.size, order));
  return {};
}

// From Fortran order to C order in memory, again in tiles, which the cache holds on both sides.
template <size_t item_bytes>
void turn_items(const Shape& shape, const char* from, char* to) {
  constexpr uint64_t items_in_cache = 1024;
  const Shape tile = tile_of(shape, items_in_cache);
  const Shape from_strides = strides_of(shape, Order::fortran);
  const Shape to_strides = strides_of(shape, Order::c);
  // The innermost loop takes the tile's longest axis.
  const size_t inner = std::ranges::max_element(tile) - tile.begin();
  const uint64_t from_step = from_strides[inner] * item_bytes;
  const uint64_t to_step = to_strides[inner] * item_bytes;
  Shape line(shape.size(), 1);
  line[inner] = tile[inner];
  Shape origin(shape.size());
  Shape position(shape.size());
  Shape size(shape.size());
  do {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      size[axis] = std::min(tile[axis], shape[axis] - origin[axis]);
    }
    const char* tile_from = from + offset_of(origin, from_strides) * item_bytes;
    char* tile_to = to + offset_of(origin, to_strides) * item_bytes;
    const uint64_t length = size[inner];
    do {
      const char* line_from = tile_from + offset_of(position, from_strides) * item_bytes;
      char* line_to = tile_to + offset_of(position, to_strides) * item_bytes;
      for (uint64_t i = 0; i < length; ++i) {
        std::memcpy(line_to + i * to_step, line_from + i * from_step, item_bytes);
      }
    } while (advance(position, line, size, Order::c));
  } while (advance(origin, tile, shape, Order::c));
}

void turn(const Shape& shape, std::span<const char> from, std::span<char> to) {
  switch (from.size() / count_of(shape)) {
    case 1:
      return turn_items<1>(shape, from.data(), to.data());
    case 2:
      return turn_items<2>(shape, from.data(), to.data());
    case 4:
      return turn_items<4>(shape, from.data(), to.data());
    case 8:
      return turn_items<8>(shape, from.data(), to.data());
    default:
      return turn_items<16>(shape, from.data(), to.data());
  }
}

void swap_bytes(const Dtype& dtype, std::span<char> items) {
  // A complex item is two numbers, which keep their places.
  const size_t number_bytes = dtype.kind == 'c' ? dtype.item_bytes / 2 : dtype.item_bytes;
  for (; !items.empty(); items = items.subspan(number_bytes)) {
    std::ranges::reverse(items.first(number_bytes));
  }
}

}  // namespace

Result<> copy_npy_data(const NpyHeader& header, Bytes piece, const ReadAt& read,
                       const WriteAt& write) {
  const uint64_t count = count_of(header.shape);
  if (count == 0) return {};
  // With one axis the two orders are the same.
  const Shape shape = header.fortran_order && count > 1 ? header.shape : Shape{count};
  const bool turns = shape.size() > 1;
  const uint64_t item_bytes = header.dtype.item_bytes;
  const Shape tile = tile_of(shape, piece.count() / item_bytes);
  std::vector<char> as_read(count_of(tile) * item_bytes);
  std::vector<char> as_turned(turns ? as_read.size() : 0);
  Box box{.origin = Shape(shape.size()), .size = tile};
  // In the file's order, so that each run is read on from where one of the last tile ended.
  do {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      box.size[axis] = std::min(tile[axis], shape[axis] - box.origin[axis]);
    }
    const size_t bytes = count_of(box.size) * item_bytes;
    const std::span from{as_read.data(), bytes};
    const std::span to{turns ? as_turned.data() : as_read.data(), bytes};
    TRY(each_run(shape, Order::fortran, box, from, read));
    if (header.big_endian) swap_bytes(header.dtype, from);
    if (turns) turn(box.size, from, to);
    TRY(each_run(shape, Order::c, box, to, write));
  } while (advance(box.origin, tile, shape, Order::fortran));
  return {};
}

}  // namespace vrampool::cli
