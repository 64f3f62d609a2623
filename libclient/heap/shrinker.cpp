#include "libclient/heap/shrinker.hpp"

#include <algorithm>

namespace vrampool {

std::vector<IdleChunk> Shrinker::take_idle(Bytes bytes) {
  Bytes taken;
  return take_idle_if([&](const Segment::Chunk& chunk) {
    if (taken >= bytes) return false;
    taken += Bytes{chunk.size};
    return true;
  });
}

std::vector<IdleChunk> Shrinker::sweep(int sweeps) {
  lanes_.for_each_arena([&](Arena& arena) {
    for (Segment& segment : arena.segments) age(segment, sweeps);
  });
  return take_idle_if([&](const Segment::Chunk& chunk) { return chunk.unused_sweeps >= sweeps; });
}

// A chunk that is idle now was used since the last sweep only if a block in it was freed.
void Shrinker::age(Segment& segment, int sweeps) {
  uint32_t granule = 0;
  uint32_t freed_to = 0;
  for (auto& [base, chunk] : segment.chunks) {
    for (; granule < tiling_.granule_of(segment, base + chunk.size); ++granule) {
      freed_to = std::max(freed_to, std::exchange(segment.granules[granule].freed_to, 0));
    }
    const bool used = freed_to > tiling_.granule_of(segment, base);
    chunk.unused_sweeps = used ? 0 : std::min(chunk.unused_sweeps + 1, sweeps);
  }
}

std::vector<IdleChunk> Shrinker::take_idle_if(
    const std::function<bool(const Segment::Chunk&)>& wanted) {
  std::vector<Range*> ranges;
  lanes_.for_each_arena([&](const Arena& arena) {
    arena.free.for_each(tiling_.granularity().count(), [&](Range* range) {
      if (range->used_or_idle != 0) ranges.push_back(range);
    });
  });
  // Short ranges go first, since a long one can serve any block.
  std::stable_sort(ranges.begin(), ranges.end(),
                   [](const Range* a, const Range* b) { return a->size < b->size; });

  std::vector<IdleChunk> taken;
  for (Range* range : ranges) {
    const Segment& segment = *range->segment;
    const Lane& lane = *segment.arena->lane;
    const Address begin = tiling_.first_boundary(*range);
    // From the top down, so that `range` stays the part below.
    for (Address end = begin + range->used_or_idle; end > begin;) {
      const auto& [base, chunk] = *std::prev(segment.chunks.lower_bound(end));
      if (wanted(chunk)) {
        tiling_.unlist(range);
        if (range->end() > end) tiling_.list_as_free(tiling_.split(range, end - range->begin));
        Range* piece = base > range->begin ? tiling_.split(range, base - range->begin) : range;
        piece->state = Range::State::busy;
        if (piece != range) tiling_.list_as_free(range);
        taken.push_back({{chunk.id, base, Bytes{chunk.size}}, lane.fence, lane.key.stream, piece});
      }
      end = base;
    }
  }
  return taken;
}

void Shrinker::drop(const IdleChunk& chunk) {
  Segment& segment = *chunk.range->segment;
  segment.chunks.erase(chunk.place.base);
  segment.arena->held -= chunk.place.size;
  segment.arena->update_frontier();
  tiling_.make_hole(chunk.range);
}

std::vector<SegmentId> Shrinker::remove_empty_segments() {
  std::vector<SegmentId> removed;
  lanes_.for_each_arena([&](Arena& arena) {
    arena.segments.remove_if([&](const Segment& segment) {
      if (!segment.is_empty()) return false;
      removed.push_back(segment.id);
      tiling_.uncover(segment);
      return true;
    });
  });
  lanes_.remove_empty();
  return removed;
}

}  // namespace vrampool
