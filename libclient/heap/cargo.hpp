// What a pause must keep of a heap's chunks, and in which copies.
#pragma once

#include <span>

#include "libclient/heap/heap.hpp"

namespace vrampool {

struct Span {
  Address begin;
  uint64_t size;

  Address end() const { return begin + size; }
};

// One copy between the GPU and the host. It takes the gaps between its pieces along, and the host
// keeps only the pieces, side by side.
struct Slice {
  static constexpr Bytes largest = 8_MiB;
  static constexpr Bytes largest_with_gaps = 1_MiB;

  std::vector<Span> pieces;
  // Among the bytes that are kept of its chunk.
  uint64_t offset = 0;

  Span span() const { return {pieces.front().begin, pieces.back().end() - pieces.front().begin}; }
};

struct Cargo {
  ChunkPlace chunk;
  std::vector<Slice> slices;
  // Of all the pieces.
  Bytes bytes;
};

// One for each chunk. It has the live blocks and, since a graph keeps data in blocks that the
// program has freed, all of a graph pool.
std::vector<Cargo> cargo_of(const Heap& heap);

}  // namespace vrampool
