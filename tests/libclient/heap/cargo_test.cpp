#include "libclient/heap/cargo.hpp"

#include <gtest/gtest.h>

#include "tests/libclient/heap/shadow_heap.hpp"

namespace vrampool {
namespace {

using Spans = std::map<Address, Address>;

void add(Spans& spans, Address begin, Address end) {
  ASSERT_TRUE(spans.emplace(begin, end).second);
}

Spans joined(const Spans& spans) {
  Spans whole;
  for (const auto& [begin, end] : spans) {
    const bool goes_on = !whole.empty() && whole.rbegin()->second == begin;
    (goes_on ? whole.rbegin()->second : whole[begin]) = end;
  }
  return whole;
}

// Gives its pieces.
void check_slices(const Cargo& cargo, Spans& pieces) {
  uint64_t offset = 0;
  for (const Slice& slice : cargo.slices) {
    const Span span = slice.span();
    ASSERT_EQ(slice.offset, offset);
    ASSERT_TRUE(span.begin >= cargo.chunk.base &&
                span.end() <= cargo.chunk.base + cargo.chunk.size.count());
    ASSERT_LE(span.size,
              (slice.pieces.size() == 1 ? Slice::largest : Slice::largest_with_gaps).count());
    for (const Span& piece : slice.pieces) {
      add(pieces, piece.begin, piece.end());
      offset += piece.size;
    }
  }
  ASSERT_EQ(cargo.bytes.count(), offset);
}

TEST(Cargo, HasEachChunkOnceAndJustTheLiveBlocksAndGraphPools) {
  for (uint64_t seed = 1; seed <= 10; ++seed) {
    std::mt19937_64 random{seed};
    ShadowHeap shadow{1_GiB};
    for (int step = 0; step < 600; ++step) {
      shadow.random_step(random);
      Spans pieces;
      Bytes held;
      for (const Cargo& cargo : cargo_of(shadow.heap())) {
        check_slices(cargo, pieces);
        held += cargo.chunk.size;
      }
      Spans wanted;
      shadow.heap().for_each_range([&](const Range& range) {
        const bool of_graph = range.segment->arena->lane->key.graph_pool != GraphPoolId::none;
        if (range.state != Range::State::live && !of_graph) return;
        for (const auto& [base, chunk] : range.segment->chunks) {
          const Address begin = std::max(base, range.begin);
          const Address end = std::min(base + chunk.size, range.end());
          if (begin < end) add(wanted, begin, end);
        }
      });
      ASSERT_EQ(held.count(), shadow.heap().usage().held.count()) << seed << ' ' << step;
      ASSERT_EQ(joined(pieces), joined(wanted)) << seed << ' ' << step;
    }
  }
}

TEST(Cargo, ManySmallBlocksTakeFewCopies) {
  ShadowHeap shadow{1_GiB};
  std::vector<Address> blocks(4000);
  for (Address& block : blocks) block = shadow.allocate(1_KiB);
  for (size_t i = 0; i < blocks.size(); i += 2) shadow.free(blocks[i]);
  size_t copies = 0;
  for (const Cargo& cargo : cargo_of(shadow.heap())) copies += cargo.slices.size();
  EXPECT_EQ(copies, 4);
}

}  // namespace
}  // namespace vrampool
