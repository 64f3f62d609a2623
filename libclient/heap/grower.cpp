#include "libclient/heap/grower.hpp"

#include <algorithm>

namespace vrampool {
namespace {

// The driver's cost goes with the number of chunks, and trapped bytes go with their size. With
// room, an arena grows by at least a fraction of the most that it has held, so that it is quick to
// grow back for its next turn. A chunk is at most a fraction of what the job can hold.
constexpr uint64_t growths_per_arena = 128;
constexpr Bytes least_growth_for_large_blocks = 16_MiB;
constexpr uint64_t chunks_per_ceiling = 128;
constexpr Bytes largest_chunk = 256_MiB;
// Keeps the request for any block within one message.
constexpr uint64_t most_chunks_per_block = 1024;

// A few arenas get room for the whole pool, so that their free ranges can all merge. The rest start
// small, so that thousands of streams do not use up the address space.
constexpr int wide_segments = 8;
constexpr Bytes widest_segment = 256_GiB;
constexpr Bytes narrow_segment = 1_GiB;

bool is_vacant(const Range* range) {
  return range != nullptr &&
         (range->state == Range::State::hole || range->state == Range::State::free);
}

// The bytes to map for a block of `size` that begins at `first`, or nothing if it does not fit.
std::optional<uint64_t> bytes_to_map(const Range* first, uint64_t size) {
  uint64_t unmapped = 0;
  for (const Range* range = first; is_vacant(range); range = range->next) {
    const uint64_t part = std::min(size, range->size);
    if (range->state == Range::State::hole) unmapped += part;
    size -= part;
    if (size == 0) return unmapped;
  }
  return std::nullopt;
}

// The first range of the place that needs the fewest new bytes, or null.
Range* cheapest_place(const Arena& arena, uint64_t size) {
  Range* best = nullptr;
  uint64_t least = UINT64_MAX;
  for (const Segment& segment : arena.segments) {
    for (const auto& [address, hole] : segment.holes) {
      Range* first = is_vacant(hole->previous) ? hole->previous : hole;
      if (const auto bytes = bytes_to_map(first, size); bytes && *bytes < least) {
        least = *bytes;
        best = first;
      }
    }
  }
  return best;
}

}  // namespace

std::optional<Growth> Grower::begin(Bytes size, LaneKey key, Fit fit, Bytes ceiling) {
  Arena& arena = lanes_.use(key).arena_for(size);
  const Bytes rounded = size.round_up(block_alignment);
  Range* range = cheapest_place(arena, rounded.count());
  if (range == nullptr) return std::nullopt;

  const Bytes granule = tiling_.granularity();
  const Bytes largest =
      std::max({std::min(largest_chunk, ceiling / chunks_per_ceiling).round_down(granule),
                (size / most_chunks_per_block).round_up(granule), granule});
  const Bytes roomy = std::max(arena.most_held / growths_per_arena,
                               size > Lane::largest_small ? least_growth_for_large_blocks : 0_B);
  // Whole granules in a graph pool are another allocator's segment. Spare room would stay there.
  const bool is_segment = key.graph_pool != GraphPoolId::none && size.multiple_of(granule);
  const Bytes least = fit == Fit::roomy && !is_segment ? std::min(roomy, largest) : 0_B;

  Growth growth{.segment = range->segment->id, .block_size = size};
  for (Bytes missing = rounded; missing; range = range->next) {
    const bool hole = range->state == Range::State::hole;
    if (hole) {
      range->segment->holes.erase(range->begin);
      const Bytes wanted = std::max(missing, least.beyond(growth.bytes)).round_up(granule);
      range->state = Range::State::busy;
      if (range->size > wanted.count()) tiling_.make_hole(tiling_.split(range, wanted.count()));
      plan_chunks(growth, *range, largest);
    } else {
      tiling_.unlist(range);
      range->state = Range::State::busy;
    }
    growth.ranges.emplace_back(range, hole);
    missing = missing.beyond(Bytes{range->size});
  }
  return growth;
}

void Grower::plan_chunks(Growth& growth, const Range& hole, Bytes largest) {
  Bytes left{hole.size};
  for (uint64_t count = left.round_up(largest).count() / largest.count(); count > 0; --count) {
    const Bytes size = (left / count).round_up(tiling_.granularity());
    growth.chunks.push_back({ChunkId{++last_chunk_id_}, hole.end() - left.count(), size});
    growth.bytes += size;
    left -= size;
  }
}

Range* Grower::finish(const Growth& growth) {
  Range* range = growth.ranges.front().first;
  Segment& segment = *range->segment;
  // The stream may have been forgotten while the chunks were being mapped.
  lanes_.use(segment.arena->lane->key);
  for (const ChunkPlace& chunk : growth.chunks) {
    const uint32_t begin = tiling_.granule_of(segment, chunk.base);
    const uint32_t end = tiling_.granule_of(segment, chunk.base + chunk.size.count());
    if (segment.granules.size() < end) segment.granules.resize(end);
    std::fill(segment.granules.begin() + begin, segment.granules.begin() + end,
              Segment::Granule{begin, end});
    segment.chunks.emplace(chunk.base, Segment::Chunk{chunk.id, chunk.size.count()});
  }
  segment.arena->held += growth.bytes;
  segment.arena->most_held = std::max(segment.arena->most_held, segment.arena->held);
  segment.arena->update_frontier();

  for (size_t i = 1; i < growth.ranges.size(); ++i) tiling_.absorb_next(range);
  // What is left over after the block must not lie beside another free range.
  tiling_.absorb_next_if_free(range);
  return range;
}

void Grower::cancel(const Growth& growth) {
  for (const auto& [range, hole] : growth.ranges) {
    if (hole) {
      tiling_.make_hole(range);
    } else {
      tiling_.make_free(range);
    }
  }
}

Bytes Grower::segment_size_for(Bytes size, LaneKey key, Bytes pool_size) {
  Bytes reserved;
  for (const Segment& segment : lanes_.use(key).arena_for(size).segments) reserved += segment.size;
  int wide = 0;
  lanes_.for_each_arena([&](const Arena& arena) {
    if (arena.is_small()) return;
    for (const Segment& segment : arena.segments) wide += segment.size > narrow_segment ? 1 : 0;
  });
  const bool widen = size > Lane::largest_small && wide < wide_segments;
  const Bytes usual = widen ? std::min(pool_size * 2, widest_segment) : 0_B;
  return std::max({usual, narrow_segment, size, reserved}).round_up(tiling_.granularity());
}

void Grower::add_segment(SegmentId id, Address base, Bytes segment_size, Bytes size, LaneKey key) {
  Arena& arena = lanes_.use(key).arena_for(size);
  // Apart until it is whole, so that a failure to allocate changes nothing.
  std::list<Segment> added{Segment{id, base, segment_size, &arena}};
  tiling_.cover(added.front());
  arena.segments.splice(arena.segments.end(), added);
}

}  // namespace vrampool
