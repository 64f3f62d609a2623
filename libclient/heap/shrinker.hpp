#pragma once

#include <functional>

#include "libclient/heap/lanes.hpp"
#include "libclient/heap/tiling.hpp"

namespace vrampool {

// A chunk set aside to be unmapped.
struct IdleChunk {
  ChunkPlace place;
  Fence fence;
  Stream stream;
  Range* range;
};

// Decides which chunks and segments a heap gives back.
class Shrinker {
 public:
  Shrinker(Lanes& lanes, Tiling& tiling) : lanes_(lanes), tiling_(tiling) {}

  // A block's range is free again. The next sweep counts its chunks as used.
  void note_use(const Range& range) {
    Segment& segment = *range.segment;
    uint32_t& freed_to = segment.granules[tiling_.granule_of(segment, range.begin)].freed_to;
    freed_to = std::max(freed_to, tiling_.granule_of(segment, range.end() - 1) + 1);
  }

  // Idle chunks of at least `bytes` in all, or as many as there are.
  std::vector<IdleChunk> take_idle(Bytes bytes);
  // Ages the chunks, and takes those that were idle throughout the last `sweeps` sweeps.
  std::vector<IdleChunk> sweep(int sweeps);
  // Each chunk that was taken ends in one of these: it was unmapped, or it stays.
  void drop(const IdleChunk& chunk);
  void restore(const IdleChunk& chunk) { tiling_.make_free(chunk.range); }

  std::vector<SegmentId> remove_empty_segments();

 private:
  void age(Segment& segment, int sweeps);
  std::vector<IdleChunk> take_idle_if(const std::function<bool(const Segment::Chunk&)>& wanted);

  Lanes& lanes_;
  Tiling& tiling_;
};

}  // namespace vrampool
