// Which chunks the heap gives back.
#include <algorithm>

#include "libclient/heap/heap.hpp"

namespace vrampool {

std::vector<IdleChunk> Heap::take_idle(Bytes bytes) {
  Bytes taken;
  return take_idle_if([&](const Segment::Chunk& chunk) {
    if (taken >= bytes) return false;
    taken += Bytes{chunk.size};
    return true;
  });
}

std::vector<IdleChunk> Heap::sweep(int sweeps) {
  // A chunk that is idle now was used since the last sweep only if a block in it was freed.
  for (auto& [key, lane] : lanes_) {
    for (Arena& arena : lane.arenas) {
      for (Segment& segment : arena.segments) {
        uint32_t granule = 0;
        uint32_t freed_to = 0;
        for (auto& [base, chunk] : segment.chunks) {
          for (; granule < granule_of(segment, base + chunk.size); ++granule) {
            freed_to = std::max(freed_to, std::exchange(segment.granules[granule].freed_to, 0));
          }
          const bool used = freed_to > granule_of(segment, base);
          chunk.unused_sweeps = used ? 0 : std::min(chunk.unused_sweeps + 1, sweeps);
        }
      }
    }
  }
  return take_idle_if([&](const Segment::Chunk& chunk) { return chunk.unused_sweeps >= sweeps; });
}

std::vector<IdleChunk> Heap::take_idle_if(
    const std::function<bool(const Segment::Chunk&)>& wanted) {
  std::vector<Range*> ranges;
  for (const auto& [key, lane] : lanes_) {
    for (const Arena& arena : lane.arenas) {
      arena.free.for_each(granularity().count(), [&](Range* range) {
        if (range->used_or_idle != 0) ranges.push_back(range);
      });
    }
  }
  // Short ranges go first, since a long one can serve any block.
  std::stable_sort(ranges.begin(), ranges.end(),
                   [](const Range* a, const Range* b) { return a->size < b->size; });

  std::vector<IdleChunk> taken;
  for (Range* range : ranges) {
    const Segment& segment = *range->segment;
    const Lane& lane = *segment.arena->lane;
    const Address begin = first_boundary(*range);
    // From the top down, so that `range` stays the part below.
    for (Address end = begin + range->used_or_idle; end > begin;) {
      const auto& [base, chunk] = *std::prev(segment.chunks.lower_bound(end));
      if (wanted(chunk)) {
        unlist(range);
        if (range->end() > end) list_as_free(split(range, end - range->begin));
        Range* piece = base > range->begin ? split(range, base - range->begin) : range;
        piece->state = State::busy;
        if (piece != range) list_as_free(range);
        taken.push_back({{chunk.id, base, Bytes{chunk.size}}, lane.fence, lane.key.stream, piece});
      }
      end = base;
    }
  }
  return taken;
}

void Heap::drop(const IdleChunk& chunk) {
  Segment& segment = *chunk.range->segment;
  segment.chunks.erase(chunk.place.base);
  segment.arena->held -= chunk.place.size;
  segment.arena->update_frontier();
  held_ -= chunk.place.size.count();
  ++chunks_unmapped_;
  make_hole(chunk.range);
}

std::vector<SegmentId> Heap::remove_empty_segments() {
  std::vector<SegmentId> removed;
  for (auto& [key, lane] : lanes_) {
    for (Arena& arena : lane.arenas) {
      arena.segments.remove_if([&](const Segment& segment) {
        if (segment.first->state != State::hole || segment.first->next != nullptr) return false;
        removed.push_back(segment.id);
        store_.put(segment.first);
        return true;
      });
    }
  }
  recent_lane_ = nullptr;
  std::erase_if(lanes_, [](const auto& entry) {
    return entry.second.arenas[0].segments.empty() && entry.second.arenas[1].segments.empty();
  });
  return removed;
}

}  // namespace vrampool
