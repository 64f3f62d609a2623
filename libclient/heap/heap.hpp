// One device's heap, as pure logic: no lock, no clock, no system or driver call.
//
// It decides where blocks go and which chunks to map or unmap. Its owner carries that out with the
// lock released, so growing and shrinking each come as a begin and an end. Heap itself keeps the
// live blocks and the figures. Its Lanes hold the segments, its Tiling cuts those into ranges, and
// its Grower and Shrinker choose the chunks.
#pragma once

#include <functional>
#include <map>

#include "base/usage.hpp"
#include "libclient/heap/block_table.hpp"
#include "libclient/heap/floor_watch.hpp"
#include "libclient/heap/grower.hpp"
#include "libclient/heap/layout.hpp"
#include "libclient/heap/shrinker.hpp"

namespace vrampool {

struct LiveBlock {
  // As it was asked for.
  Bytes size;
  bool marked;
};

struct AnyBlock {
  bool operator()(LiveBlock /*block*/) const { return true; }
};

// A stream, with the ordinal of the device it belongs to.
struct StreamUse {
  int device;
  Stream stream;
  auto operator<=>(const StreamUse&) const = default;
};

// A freed block that other streams may still use.
struct PendingBlock {
  Range* range;
  std::vector<StreamUse> uses;
};

struct HeapStats {
  Usage usage;
  Bytes peak_held;
  Bytes peak_live;
  Bytes largest_free;
  uint64_t allocations = 0;
  uint64_t live_blocks = 0;
  uint64_t chunks_mapped = 0;
  uint64_t chunks_unmapped = 0;
};

class Heap {
 public:
  using Fit = Grower::Fit;
  enum class Freed : uint8_t { done, pending, unknown };

  explicit Heap(Bytes granularity) : tiling_(granularity) {}
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  // ---- Blocks

  // 0 if the heap must grow first. `size` is 1 to max_size.
  Address allocate(Bytes size, LaneKey key) {
    Arena& arena = lanes_.use(key).arena_for(size);
    blocks_.make_room();
    Range* range = tiling_.take(arena, size.round_up(block_alignment).count());
    if (range == nullptr) [[unlikely]] {
      return 0;
    }
    return make_live(range, size);
  }

  // To be asked before each allocation. True once for each return of the live bytes to their floor.
  bool is_back_at_floor() { return floor_.is_back(live_); }
  bool do_steps_vary() const { return floor_.do_steps_vary(); }

  // Quick for the newest block, which is the first of its chain.
  void mark(Address block) { blocks_.find(block)->marked = true; }

  std::optional<LiveBlock> find(Address address) {
    const Range* range = blocks_.find(address);
    if (range == nullptr) return std::nullopt;
    return describe(*range);
  }

  // The live block in which the address lies, or null. Quick if it begins there.
  const Range* block_around(Address address);

  // After Freed::pending, collect the block with take_pending(). One that `accept` turns down
  // stays as it is, and counts as unknown.
  template <class Accept = AnyBlock>
  Freed free(Address address, Accept accept = {}) {
    Range* range =
        blocks_.take(address, [&](const Range& block) { return accept(describe(block)); });
    if (range == nullptr) [[unlikely]] {
      return Freed::unknown;
    }
    live_ -= range->used_or_idle;
    occupied_ -= range->size;
    if (range->shared) [[unlikely]] {
      make_pending(range);
      return Freed::pending;
    }
    recycle(range);
    return Freed::done;
  }

  // False if there is no block at `address`. `own_device` tells whether `use` is of this device.
  bool record_use(Address address, StreamUse use, bool own_device);
  // The same for every live block of a graph pool. False if it has no lane here.
  bool record_use(GraphPoolId graph_pool, StreamUse use);
  std::vector<PendingBlock> take_pending() { return std::exchange(pending_, {}); }
  // Every stream of a PendingBlock has passed its free.
  void complete(Range* range);
  // Whether a block has been allocated since the last one became pending.
  bool has_allocated_since_pending() const { return allocations_ != allocations_at_pending_; }
  // The stream has no work left, and may be destroyed.
  void forget(StreamUse use, bool own_device);
  // None of its graphs will be launched again.
  void release_graph_pool(GraphPoolId graph_pool);

  // ---- Growing, as Grower describes it

  std::optional<Growth> begin_growth(Bytes size, LaneKey key, Fit fit, Bytes ceiling) {
    return grower_.begin(size, key, fit, ceiling, Bytes{held_});
  }
  // Returns the block.
  Address finish_growth(const Growth& growth);
  void cancel_growth(const Growth& growth) { grower_.cancel(growth); }
  void note_handover(Spare spare) { grower_.note_handover(spare, highest_busy()); }
  Bytes segment_size_for(Bytes size, LaneKey key, Bytes pool_size) {
    return grower_.segment_size_for(size, key, pool_size);
  }
  void add_segment(SegmentId id, Address base, Bytes segment_size, Bytes size, LaneKey key) {
    grower_.add_segment(id, base, segment_size, size, key);
  }

  // ---- Shrinking, as Shrinker describes it

  std::vector<IdleChunk> take_idle(Bytes bytes) { return shrinker_.take_idle(bytes); }
  std::vector<IdleChunk> sweep(int sweeps) { return shrinker_.sweep(sweeps); }
  void drop(const IdleChunk& chunk);
  void restore(const IdleChunk& chunk) { shrinker_.restore(chunk); }
  std::vector<SegmentId> remove_empty_segments() { return shrinker_.remove_empty_segments(); }

  // ---- Figures

  Usage usage() const {
    return {Bytes{held_}, Bytes{live_}, Bytes{occupied_ - live_}, Bytes{tiling_.idle()}};
  }
  HeapStats stats() const;
  uint64_t allocations() const { return allocations_; }
  // These two are never reset.
  Bytes highest_live() const { return Bytes{std::max(peak_live_, earlier_peak_live_)}; }
  Bytes highest_busy() const { return Bytes{peak_busy_}; }
  void reset_peaks();
  // Both leave out the graph pools.
  std::array<Layout, 2> layout() const { return layout_of(lanes_); }
  void for_each_stretch(const std::function<void(const Range&, uint64_t)>& visit) const {
    vrampool::for_each_stretch(lanes_, visit);
  }
  FreeRangeSizes free_range_sizes() const;
  // Every range that is not a hole, by segment and address.
  void for_each_range(const std::function<void(const Range&)>& visit) const;

 private:
  using State = Range::State;

  static LiveBlock describe(const Range& block) {
    return {Bytes{block.used_or_idle}, block.marked};
  }

  // `range` is large enough, and is in no FreeRanges.
  Address make_live(Range* range, Bytes size) {
    const uint64_t rounded = size.round_up(block_alignment).count();
    if (range->size > rounded) tiling_.list_as_free(tiling_.split(range, rounded));
    range->state = State::live;
    range->shared = range->marked = false;
    range->used_or_idle = size.count();
    blocks_.insert(range);
    ++allocations_;
    live_ += size.count();
    occupied_ += rounded;
    peak_live_ = std::max(peak_live_, live_);
    floor_.note(live_);
    peak_busy_ = std::max(peak_busy_, held_ - tiling_.idle());
    return range->begin;
  }

  void recycle(Range* range) {
    shrinker_.note_use(*range);
    tiling_.make_free(range);
  }

  void make_pending(Range* range);

  // What malloc and free touch comes first.
  BlockTable blocks_;
  uint64_t held_ = 0;
  uint64_t live_ = 0;
  uint64_t occupied_ = 0;
  uint64_t allocations_ = 0;
  uint64_t peak_live_ = 0;
  uint64_t earlier_peak_live_ = 0;
  uint64_t peak_busy_ = 0;
  FloorWatch floor_;
  Tiling tiling_;
  Lanes lanes_;
  Shrinker shrinker_{lanes_, tiling_};

  Grower grower_{lanes_, tiling_};
  uint64_t peak_held_ = 0;
  uint64_t chunks_mapped_ = 0;
  uint64_t chunks_unmapped_ = 0;
  std::map<const Range*, std::vector<StreamUse>> uses_;
  std::vector<PendingBlock> pending_;
  uint64_t allocations_at_pending_ = 0;
};

}  // namespace vrampool
