#include "libclient/heap/grower.hpp"

#include <algorithm>

namespace vrampool {
namespace {

// The driver's cost goes with the number of chunks, and trapped bytes go with their size: each gap
// between blocks keeps about one. With room, an arena grows by at least a fraction of the most that
// it has held.
constexpr uint64_t growths_per_arena = 64;
constexpr Bytes least_growth_for_large_blocks = 16_MiB;
// A chunk is at most a fraction of what the job can hold. On new ground, where the peak may turn
// out to need all of that, it is also little more than one of PyTorch's 20 MiB pages, and less the
// fuller the heap is: a job may have dozens of gaps at its peak.
constexpr uint64_t chunks_per_ceiling = 128;
constexpr uint64_t chunks_per_room = 768;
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

// On the way back each growth doubles what there is, so that a block which comes early and stays,
// or a turn that needs little, keeps little.
Bytes roomy_growth_for(const Arena& arena) {
  return std::max({arena.most_held / growths_per_arena,
                   arena.is_small() ? 0_B : least_growth_for_large_blocks,
                   std::min(arena.regrowth.done, arena.regrowth.left)});
}

}  // namespace

// A heap that takes turns also loses chunks whenever it has to queue, or a neighbour needs them.
bool Grower::regrows(const Arena& arena) const {
  return last_id_at_handover_ != 0 && arena.held < arena.most_held &&
         arena.lane->key.graph_pool == GraphPoolId::none;
}

Bytes Grower::largest_chunk_for(const Arena& arena, Bytes ceiling, Bytes held) const {
  const Bytes usual = std::min(largest_chunk, ceiling / chunks_per_ceiling);
  const Bytes on_new_ground =
      std::min(usual, least_growth_for_large_blocks + ceiling.beyond(held) / chunks_per_room);
  if (!regrows(arena)) return on_new_ground;
  // The leeway holds for one way up.
  if (arena.is_small() || !arena.regrowth.left) return usual;
  return std::max(on_new_ground, last_turn_.largest_chunk(ceiling, usual));
}

std::optional<Growth> Grower::begin(Bytes size, LaneKey key, Fit fit, Bytes ceiling, Bytes held) {
  Arena& arena = lanes_.use(key).arena_for(size);
  const Bytes rounded = size.round_up(block_alignment);
  Range* range = cheapest_place(arena, rounded.count());
  if (range == nullptr) return std::nullopt;

  const Bytes granule = tiling_.granularity();
  const Bytes largest = std::max({largest_chunk_for(arena, ceiling, held).round_down(granule),
                                  (size / most_chunks_per_block).round_up(granule), granule});
  // Whole granules in a graph pool are another allocator's segment. Spare room would stay there.
  const bool is_segment = key.graph_pool != GraphPoolId::none && size.multiple_of(granule);
  const Bytes least =
      fit == Fit::roomy && !is_segment ? std::min(roomy_growth_for(arena), largest) : 0_B;

  Growth growth{.segment = range->segment->id, .block_size = size, .regrows = regrows(arena)};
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
  note_growth(*segment.arena, growth);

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

void Grower::note_growth(Arena& arena, const Growth& growth) {
  arena.regrowth.left = arena.regrowth.left.beyond(growth.bytes);
  arena.regrowth.done += growth.bytes;
  if (arena.is_small()) return;
  uint64_t gaps = arena.free.count_above(least_growth_for_large_blocks);
  for (const Segment& segment : arena.segments) gaps += segment.holes.size();
  this_turn_.gaps = std::max(this_turn_.gaps, gaps);
}

void Grower::note_handover(Spare spare, Bytes peak) {
  const ChunkId before_turn{std::exchange(last_id_at_handover_, last_chunk_id_)};
  last_turn_ = std::exchange(this_turn_, {});
  last_turn_.spare = spare;
  last_turn_.peak = peak;
  lanes_.for_each_arena([&](Arena& arena) {
    for (const Segment& segment : arena.segments) {
      last_turn_.reach += tiling_.granularity() * segment.granules.size();
    }
    if (arena.lane->key.graph_pool != GraphPoolId::none) return;
    arena.regrowth = {.left = arena.most_held - arena.held};
    if (arena.is_small()) return;
    for (const Segment& segment : arena.segments) {
      const auto is_new = [&](const auto& entry) { return entry.second.id > before_turn; };
      const uint64_t kept = std::ranges::count_if(segment.chunks, is_new);
      // Most of a first turn's are full of weights.
      last_turn_.kept += before_turn == ChunkId{} ? std::min(kept, segment.holes.size()) : kept;
    }
  });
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
