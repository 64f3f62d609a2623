#pragma once

#include <array>
#include <cstdint>
#include <forward_list>

#include "base/bytes.hpp"

namespace vrampool {

struct Segment;

// A stretch of a segment. A segment's ranges cover it, in a list by address.
struct Range {
  enum class State : uint8_t {
    hole,     // not mapped
    free,     // mapped, and in its arena's FreeRanges
    live,     // a block
    pending,  // freed, but another stream may still use it
    busy,     // being mapped or unmapped, with the heap's lock released
  };

  Address end() const { return begin + size; }

  Address begin;
  uint64_t size;
  Range* previous;
  Range* next;
  Segment* segment;
  // Of a free range: its children in the tree of its size class.
  Range* smaller;
  Range* larger;
  // Of a live range: the next in its chain of the BlockTable.
  Range* older;
  // Of a live range: the bytes that were asked for. Of a free one: its bytes in whole chunks.
  uint64_t used_or_idle;
  State state;
  // Of a live range: a stream other than its own uses it.
  bool shared;
  // Of a live range: it is an adapter's.
  bool marked;
};

// Recycles Ranges, so that splitting one calls no allocator.
class RangeStore {
 public:
  Range* take() {
    if (spare_ == nullptr) [[unlikely]] {
      add_slab();
    }
    Range* range = spare_;
    spare_ = range->next;
    return range;
  }

  void put(Range* range) {
    range->next = spare_;
    spare_ = range;
  }

 private:
  [[gnu::noinline]] void add_slab() {
    for (Range& range : slabs_.emplace_front()) put(&range);
  }

  // A list, since a deque copies its whole index as it grows.
  std::forward_list<std::array<Range, 64>> slabs_;
  Range* spare_ = nullptr;
};

}  // namespace vrampool
