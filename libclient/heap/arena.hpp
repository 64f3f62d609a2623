// The heap's containers: a lane has two arenas, an arena has segments, a segment has chunks.
#pragma once

#include <array>
#include <cstddef>
#include <list>
#include <map>
#include <vector>

#include "base/ids.hpp"
#include "libclient/heap/free_ranges.hpp"

namespace vrampool {

struct Arena;
struct Lane;

// What must be waited for before a lane's idle chunk is unmapped.
enum class Fence : uint8_t {
  stream,  // the lane's stream
  device,  // every stream, as of the graph pool's release: a graph may have run on any
  none,    // nothing: the stream was drained and forgotten
};

struct ChunkPlace {
  ChunkId id;
  Address base;
  Bytes size;
};

struct Segment {
  // Positions are in granules from `base`.
  struct Granule {
    // The chunk that covers this granule.
    uint32_t chunk_begin = 0;
    uint32_t chunk_end = 0;
    // The furthest end of the blocks that began here and were freed since the last sweep.
    uint32_t freed_to = 0;
  };
  struct Chunk {
    ChunkId id;
    uint64_t size;
    int unused_sweeps = 0;
  };

  bool is_empty() const { return first->state == Range::State::hole && first->next == nullptr; }

  SegmentId id;
  Address base;
  Bytes size;
  Arena* arena;
  Range* first = nullptr;
  // As far as the segment has ever been mapped.
  std::vector<Granule> granules;
  std::map<Address, Chunk> chunks;
  std::map<Address, Range*> holes;
};

// An arena's way back up to what it held before it handed on its turn.
struct Regrowth {
  Bytes left;
  Bytes done;
};

struct Arena {
  // To the end of the last chunk of the newest segment.
  void update_frontier() {
    const auto& chunks = segments.back().chunks;
    free.move_frontier(chunks.empty() ? 0 : chunks.rbegin()->first + chunks.rbegin()->second.size);
  }

  bool is_small() const;

  Lane* lane = nullptr;
  // False while a graph may replay into its free ranges.
  bool can_shrink = true;
  Bytes held;
  Bytes most_held;
  Regrowth regrowth;
  uint64_t pending_count = 0;
  uint64_t pending_bytes = 0;
  std::list<Segment> segments;
  FreeRanges free;
};

// Blocks are reused only within their lane: one stream's, inside or outside one graph pool.
struct LaneKey {
  Stream stream = Stream::legacy;
  GraphPoolId graph_pool = GraphPoolId::none;
  auto operator<=>(const LaneKey&) const = default;
};

struct Lane {
  // Small blocks often live long. Kept apart, they do not pin the chunks of large ones.
  static constexpr Bytes largest_small = 1_MiB;

  Arena& arena_for(Bytes size) { return arenas[size > largest_small ? 1 : 0]; }

  LaneKey key;
  Fence fence = Fence::stream;
  std::array<Arena, 2> arenas;
};

inline bool Arena::is_small() const { return this == lane->arenas.data(); }

}  // namespace vrampool
