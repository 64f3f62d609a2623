#pragma once

#include <bit>

#include "libclient/heap/arena.hpp"

namespace vrampool {

// Cuts and merges the ranges that cover a heap's segments. It keeps each arena's FreeRanges, each
// segment's holes and the count of idle bytes true to them.
class Tiling {
 public:
  explicit Tiling(Bytes granularity) : shift_(std::countr_zero(granularity.count())) {}

  Bytes granularity() const { return Bytes{uint64_t{1} << shift_}; }
  uint64_t idle() const { return idle_; }

  // ---- Free ranges

  // The arena's best fit, unlisted, or null.
  Range* take(Arena& arena, uint64_t size) {
    Range* range = arena.free.take(size);
    if (range != nullptr) [[likely]] {
      idle_ -= range->used_or_idle;
    }
    return range;
  }

  // Merges it with its free neighbours.
  void make_free(Range* range) {
    absorb_next_if_free(range);
    if (Range* previous = range->previous; previous != nullptr && previous->state == State::free) {
      unlist(previous);
      absorb_next(previous);
      range = previous;
    }
    list_as_free(range);
  }

  // For a range that has no free neighbour.
  void list_as_free(Range* range) {
    range->state = State::free;
    count_idle(range);
    range->segment->arena->free.insert(range);
  }

  void unlist(Range* range) {
    range->segment->arena->free.erase(range);
    idle_ -= range->used_or_idle;
  }

  // The arena's whole free chunks are idle from now on.
  void let_shrink(Arena& arena);

  // ---- Holes

  // Merges it with the holes beside it.
  void make_hole(Range* range);
  // A segment begins and ends as one hole.
  void cover(Segment& segment);
  void uncover(const Segment& segment) { store_.put(segment.first); }

  // ---- Ranges that are in no list

  // Cuts `range` to `size`, and returns the rest.
  Range* split(Range* range, uint64_t size) {
    Range* rest = store_.take();
    rest->begin = range->begin + size;
    rest->size = range->size - size;
    rest->segment = range->segment;
    rest->previous = range;
    rest->next = range->next;
    if (rest->next != nullptr) rest->next->previous = rest;
    range->next = rest;
    range->size = size;
    return rest;
  }

  void absorb_next(Range* range) {
    Range* next = range->next;
    range->size += next->size;
    range->next = next->next;
    if (range->next != nullptr) range->next->previous = range;
    store_.put(next);
  }

  void absorb_next_if_free(Range* range) {
    if (Range* next = range->next; next != nullptr && next->state == State::free) {
      unlist(next);
      absorb_next(range);
    }
  }

  // ---- Granules

  uint32_t granule_of(const Segment& segment, Address address) const {
    return static_cast<uint32_t>((address - segment.base) >> shift_);
  }

  // Where the first whole chunk of a mapped range begins, if it has one.
  Address first_boundary(const Range& range) const {
    const Segment& segment = *range.segment;
    const Segment::Granule& granule = segment.granules[granule_of(segment, range.begin)];
    return address_of(segment, granule.chunk_begin) == range.begin
               ? range.begin
               : address_of(segment, granule.chunk_end);
  }

 private:
  using State = Range::State;

  Address address_of(const Segment& segment, uint32_t granule) const {
    return segment.base + (uint64_t{granule} << shift_);
  }

  void count_idle(Range* range) {
    range->used_or_idle = idle_bytes_in(*range);
    idle_ += range->used_or_idle;
  }

  uint64_t idle_bytes_in(const Range& range) const {
    const Segment& segment = *range.segment;
    if (range.size >> shift_ == 0 || !segment.arena->can_shrink) return 0;
    const Segment::Granule& last = segment.granules[granule_of(segment, range.end() - 1)];
    const Address end = address_of(segment, last.chunk_end) == range.end()
                            ? range.end()
                            : address_of(segment, last.chunk_begin);
    const Address begin = first_boundary(range);
    return end > begin ? end - begin : 0;
  }

  const int shift_;
  uint64_t idle_ = 0;
  RangeStore store_;
};

}  // namespace vrampool
