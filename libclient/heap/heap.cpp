#include "libclient/heap/heap.hpp"

#include <algorithm>

namespace vrampool {
namespace {

void for_each_range_of(const Arena& arena, const std::function<void(const Range&)>& visit) {
  for (const Segment& segment : arena.segments) {
    for (const Range* range = segment.first; range != nullptr; range = range->next) {
      if (range->state != Range::State::hole) visit(*range);
    }
  }
}

}  // namespace

// ---- Blocks

const Range* Heap::block_around(Address address) {
  const Range* found = blocks_.find(address);
  if (found != nullptr) return found;
  lanes_.for_each_arena([&](const Arena& arena) {
    for (const Segment& segment : arena.segments) {
      if (address - segment.base >= segment.size.count()) continue;
      for (found = segment.first; found->end() <= address;) found = found->next;
    }
  });
  return found != nullptr && found->state == State::live ? found : nullptr;
}

bool Heap::record_use(Address address, StreamUse use, bool own_device) {
  Range* range = blocks_.find(address);
  if (range == nullptr) return false;
  Lane& lane = *range->segment->arena->lane;
  if (own_device && lane.key.stream == use.stream) {
    if (lane.fence == Fence::none) lane.fence = Fence::stream;
    return true;
  }
  std::vector<StreamUse>& uses = uses_[range];
  if (std::find(uses.begin(), uses.end(), use) == uses.end()) uses.push_back(use);
  range->shared = true;
  return true;
}

bool Heap::record_use(GraphPoolId graph_pool, StreamUse use) {
  bool found = false;
  lanes_.for_each_arena([&](const Arena& arena) {
    if (arena.lane->key.graph_pool != graph_pool) return;
    found = true;
    for_each_range_of(arena, [&](const Range& range) {
      if (range.state == State::live) record_use(range.begin, use, /*own_device=*/false);
    });
  });
  return found;
}

void Heap::make_pending(Range* range) {
  range->state = State::pending;
  ++range->segment->arena->pending_count;
  range->segment->arena->pending_bytes += range->size;
  allocations_at_pending_ = allocations_;
  pending_.push_back({range, std::move(uses_.extract(range).mapped())});
}

void Heap::complete(Range* range) {
  --range->segment->arena->pending_count;
  range->segment->arena->pending_bytes -= range->size;
  recycle(range);
}

void Heap::forget(StreamUse use, bool own_device) {
  for (auto& [range, uses] : uses_) std::erase(uses, use);
  for (PendingBlock& block : pending_) std::erase(block.uses, use);
  if (own_device) lanes_.forget(use.stream);
}

void Heap::release_graph_pool(GraphPoolId graph_pool) {
  lanes_.for_each_arena([&](Arena& arena) {
    if (arena.lane->key.graph_pool == graph_pool) tiling_.let_shrink(arena);
  });
}

// ---- Chunks

Address Heap::finish_growth(const Growth& growth) {
  blocks_.make_room();
  Range* range = grower_.finish(growth);
  held_ += growth.bytes.count();
  peak_held_ = std::max(peak_held_, held_);
  chunks_mapped_ += growth.chunks.size();
  return make_live(range, growth.block_size);
}

void Heap::drop(const IdleChunk& chunk) {
  held_ -= chunk.place.size.count();
  ++chunks_unmapped_;
  shrinker_.drop(chunk);
}

// ---- Figures

HeapStats Heap::stats() const {
  uint64_t largest = 0;
  lanes_.for_each_arena(
      [&](const Arena& arena) { largest = std::max(largest, arena.free.largest()); });
  return {.usage = usage(),
          .peak_held = Bytes{peak_held_},
          .peak_live = Bytes{peak_live_},
          .largest_free = Bytes{largest},
          .allocations = allocations_,
          .live_blocks = blocks_.size(),
          .chunks_mapped = chunks_mapped_,
          .chunks_unmapped = chunks_unmapped_};
}

void Heap::reset_peaks() {
  earlier_peak_live_ = highest_live().count();
  peak_live_ = live_;
  peak_held_ = held_;
}

FreeRangeSizes Heap::free_range_sizes() const {
  FreeRangeSizes sizes;
  lanes_.for_each_arena([&](const Arena& arena) { sizes += arena.free.sizes(); });
  return sizes;
}

void Heap::for_each_range(const std::function<void(const Range&)>& visit) const {
  lanes_.for_each_arena([&](const Arena& arena) { for_each_range_of(arena, visit); });
}

}  // namespace vrampool
