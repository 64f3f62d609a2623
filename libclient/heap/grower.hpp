#pragma once

#include <optional>

#include "libclient/heap/lanes.hpp"
#include "libclient/heap/leeway.hpp"
#include "libclient/heap/tiling.hpp"

namespace vrampool {

// Chunks to map so that a block fits. The addresses involved are set aside meanwhile.
struct Growth {
  SegmentId segment;
  std::vector<ChunkPlace> chunks;
  Bytes bytes;
  Bytes block_size;
  // It is on the way back to where the heap was, in a job that takes turns.
  bool regrows = false;
  // Each range that was set aside, and whether it was a hole.
  std::vector<std::pair<Range*, bool>> ranges;
};

// Decides where a heap grows, and by which chunks.
class Grower {
 public:
  // How much to grow by: with room to spare, so that handles are few, or by the need alone.
  enum class Fit : uint8_t { roomy, exact };

  Grower(Lanes& lanes, Tiling& tiling) : lanes_(lanes), tiling_(tiling) {}

  // For a block of `size`. `ceiling` is the most that the job can hold, and `held` what the heap
  // does. Nothing if a segment must be added first.
  std::optional<Growth> begin(Bytes size, LaneKey key, Fit fit, Bytes ceiling, Bytes held);
  // The chunks are mapped. Returns an unlisted range that the block fits in.
  Range* finish(const Growth& growth);
  void cancel(const Growth& growth);
  // The idle chunks have gone with a turn, and the heap is to grow back by few large ones. Leeway
  // has the meaning of the arguments.
  void note_handover(Spare spare, Bytes peak);

  // The size of the segment to add for such a block, on a device whose pool has `pool_size`.
  Bytes segment_size_for(Bytes size, LaneKey key, Bytes pool_size);
  void add_segment(SegmentId id, Address base, Bytes segment_size, Bytes size, LaneKey key);

 private:
  bool regrows(const Arena& arena) const;
  Bytes largest_chunk_for(const Arena& arena, Bytes ceiling, Bytes held) const;
  void note_growth(Arena& arena, const Growth& growth);
  void plan_chunks(Growth& growth, const Range& hole, Bytes largest);

  Lanes& lanes_;
  Tiling& tiling_;
  uint64_t last_chunk_id_ = 0;
  uint64_t last_id_at_handover_ = 0;
  Leeway last_turn_;
  Leeway this_turn_;
};

}  // namespace vrampool
