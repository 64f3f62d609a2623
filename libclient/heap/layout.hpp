// The shape of a heap outside its graph pools, at a cost that does not grow with its blocks.
#pragma once

#include <functional>

#include "libclient/heap/lanes.hpp"

namespace vrampool {

struct Ranges {
  uint64_t count = 0;
  uint64_t bytes = 0;
  bool operator==(const Ranges&) const = default;
};

// Of the arenas for small blocks, or of those for large ones.
struct Layout {
  // A stretch is mapped, and has a hole or its segment's end on each side.
  Ranges stretches;
  Ranges pending;
  // The free ranges that share a stretch with a block.
  Ranges gaps;
};

// `visit` gets a stretch's first range and its size.
void for_each_stretch(const Lanes& lanes, const std::function<void(const Range&, uint64_t)>& visit);
// Small blocks first.
std::array<Layout, 2> layout_of(const Lanes& lanes);

}  // namespace vrampool
