#include "tests/libclient/heap/shadow_heap.hpp"

#include <algorithm>
#include <stdexcept>

namespace vrampool {
namespace {

void promise(bool kept, const char* what) {
  if (!kept) throw std::logic_error{std::string{"The heap broke a promise: "} + what};
}

template <class Spans>
bool overlaps(const Spans& spans, Address begin, Bytes size) {
  const auto after = spans.lower_bound(begin + size.count());
  if (after == spans.begin()) return false;
  const auto& [base, span] = *std::prev(after);
  return base + span.size.count() > begin;
}

// The span that holds `address`, or null.
template <class Spans>
const typename Spans::value_type* span_at(const Spans& spans, Address address) {
  return overlaps(spans, address, 1_B) ? &*std::prev(spans.upper_bound(address)) : nullptr;
}

Bytes random_size(std::mt19937_64& random) {
  const uint64_t power = uint64_t{1} << random() % 27;
  // Powers of two and their neighbours land on the edges of classes, arenas and chunks.
  if (random() % 3 == 0) return Bytes{std::max<uint64_t>(power + random() % 3 - 1, 1)};
  return Bytes{power + random() % power};
}

}  // namespace

Address ShadowHeap::allocate(Bytes size, LaneKey key) {
  if (const Address block = try_allocate(size, key)) return block;
  for (const Heap::Fit fit : {Heap::Fit::roomy, Heap::Fit::exact}) {
    begin_growth(size, key, fit);
    if (fit == Heap::Fit::exact) {
      begin_shrink(heap_.take_idle((heap_.usage().held + growth_->bytes).beyond(capacity_)));
      drop_all();
    }
    if (heap_.usage().held + growth_->bytes <= capacity_) return finish_growth();
    cancel_growth();
  }
  return 0;
}

Address ShadowHeap::try_allocate(Bytes size, LaneKey key) {
  if (key.graph_pool == GraphPoolId::none) forgotten_.erase(key.stream);
  const Address block = heap_.allocate(size, key);
  if (block != 0) accept(block, size, key);
  return block;
}

void ShadowHeap::accept(Address block, Bytes size, LaneKey key) {
  const Bytes rounded = size.round_up(block_alignment);
  promise(block % 512 == 0, "a block is aligned");
  promise(!overlaps(blocks_, block, rounded), "a block overlaps none that is live or pending");
  for (Address at = block; at < block + rounded.count();) {
    const auto* chunk = span_at(chunks_, at);
    promise(chunk != nullptr && !chunk->second.leaving, "a block lies in mapped chunks");
    promise(chunk->second.key == key, "a chunk serves one stream and one graph pool");
    at = chunk->first + chunk->second.size.count();
  }
  blocks_[block] = {{rounded, key}, size};
}

void ShadowHeap::begin_growth(Bytes size, LaneKey key, Heap::Fit fit) {
  growth_key_ = key;
  growth_ = heap_.begin_growth(size, key, fit, capacity_);
  if (!growth_) {
    close_empty_segments();
    const Bytes segment_size = heap_.segment_size_for(size, key, capacity_);
    const SegmentId id{++segments_opened_};
    // No gap, so that a range that strayed into the next segment would find it mapped.
    const Address base = std::exchange(next_base_, next_base_ + segment_size.count());
    segments_[base] = {{segment_size, key}, id};
    heap_.add_segment(id, base, segment_size, size, key);
    growth_ = heap_.begin_growth(size, key, fit, capacity_);
  }
  promise(growth_.has_value(), "a new segment has room for its block");
  promise(fit == Heap::Fit::roomy || growth_->bytes <= size.round_up(granularity),
          "an exact growth takes no more than the block needs");

  Bytes bytes;
  for (const ChunkPlace& chunk : growth_->chunks) {
    promise(chunk.size && chunk.size.multiple_of(granularity) &&
                Bytes{chunk.base}.multiple_of(granularity),
            "a chunk is made of whole granules");
    promise(number(chunk.id) > std::exchange(last_chunk_, number(chunk.id)), "a chunk's id is new");
    const auto* segment = span_at(segments_, chunk.base);
    promise(segment != nullptr && segment->second.id == growth_->segment &&
                segment == span_at(segments_, chunk.base + chunk.size.count() - 1),
            "a chunk lies in its segment");
    bytes += chunk.size;
  }
  promise(bytes && bytes == growth_->bytes, "a growth's bytes are those of its chunks");
}

Address ShadowHeap::finish_growth() {
  const Growth growth = *std::exchange(growth_, std::nullopt);
  for (const ChunkPlace& chunk : growth.chunks) {
    promise(!overlaps(chunks_, chunk.base, chunk.size), "nothing is mapped twice");
    chunks_[chunk.base] = {{chunk.size, growth_key_}, chunk.id};
  }
  if (growth_key_.graph_pool == GraphPoolId::none) forgotten_.erase(growth_key_.stream);
  const Address block = heap_.finish_growth(growth);
  accept(block, growth.block_size, growth_key_);
  return block;
}

void ShadowHeap::swap_growths() {
  std::swap(growth_, waiting_growth_);
  std::swap(growth_key_, waiting_growth_key_);
}

void ShadowHeap::cancel_growth() { heap_.cancel_growth(*std::exchange(growth_, std::nullopt)); }

void ShadowHeap::free(Address block) {
  Block& shadow = blocks_.at(block);
  const auto found = heap_.find(block);
  promise(found && found->size == shadow.asked, "a live block is known by its address");
  promise(found && !found->marked, "a block does not inherit the mark of an earlier one");
  heap_.mark(block);
  const auto refused = heap_.free(block, [](LiveBlock live) { return !live.marked; });
  promise(refused == Heap::Freed::unknown, "a block that is turned down stays live");
  const Heap::Freed freed = heap_.free(block);
  promise(freed != Heap::Freed::unknown, "a live block is still where it was put");
  promise(heap_.free(block) == Heap::Freed::unknown, "a second free is refused");
  promise(!heap_.find(block), "a freed block is not found, even while it is pending");
  if (freed == Heap::Freed::done) {
    promise(shadow.uses.empty(), "a block that another stream uses is not reused at once");
    blocks_.erase(block);
    return;
  }
  const std::vector<PendingBlock> pending = heap_.take_pending();
  promise(pending.size() == 1, "a pending block is handed over once");
  std::set<Stream> uses;
  for (const StreamUse use : pending[0].uses) uses.insert(use.stream);
  promise(uses == shadow.uses, "a pending block waits for the streams that used it");
  shadow.pending = pending[0].range;
}

void ShadowHeap::record_use(Address block, Stream stream) {
  promise(heap_.record_use(block, {0, stream}, true), "a live block is found");
  Block& shadow = blocks_.at(block);
  if (stream != shadow.key.stream) {
    shadow.uses.insert(stream);
  } else if (shadow.key.graph_pool == GraphPoolId::none) {
    forgotten_.erase(stream);
  }
}

void ShadowHeap::complete(Address block) {
  heap_.complete(blocks_.at(block).pending);
  blocks_.erase(block);
}

void ShadowHeap::pass_events() {
  for (const auto& [address, block] : std::map{blocks_}) {
    if (block.pending != nullptr) complete(address);
  }
}

void ShadowHeap::forget(Stream stream) {
  heap_.forget({0, stream}, true);
  forgotten_.insert(stream);
  for (auto& [address, block] : blocks_) block.uses.erase(stream);
}

void ShadowHeap::release_graph_pool(GraphPoolId graph_pool) {
  heap_.release_graph_pool(graph_pool);
  released_graph_pools_.insert(graph_pool);
}

bool ShadowHeap::is_idle(Address base, const Chunk& chunk) const {
  const bool replays = chunk.key.graph_pool != GraphPoolId::none &&
                       !released_graph_pools_.contains(chunk.key.graph_pool);
  if (replays || chunk.leaving || overlaps(blocks_, base, chunk.size)) return false;
  const auto keeps_it = [&](const std::optional<Growth>& growth) {
    return growth && std::ranges::any_of(growth->ranges, [&](auto entry) {
             return entry.first->begin < base + chunk.size.count() && base < entry.first->end();
           });
  };
  return !keeps_it(growth_) && !keeps_it(waiting_growth_);
}

Bytes ShadowHeap::begin_shrink(const std::vector<IdleChunk>& chunks) {
  Bytes bytes;
  for (const IdleChunk& taken : chunks) {
    Chunk& chunk = chunks_.at(taken.place.base);
    promise(chunk.id == taken.place.id && chunk.size == taken.place.size, "a chunk goes whole");
    promise(is_idle(taken.place.base, chunk), "only an idle chunk goes");
    const Fence fence = chunk.key.graph_pool != GraphPoolId::none ? Fence::device
                        : forgotten_.contains(chunk.key.stream)   ? Fence::none
                                                                  : Fence::stream;
    promise(taken.fence == fence && taken.stream == chunk.key.stream,
            "a chunk waits for all that used it, and for no stream that may be destroyed");
    chunk.leaving = true;
    bytes += chunk.size;
    leaving_.push_back(taken);
  }
  return bytes;
}

void ShadowHeap::end_shrink(size_t index, bool unmapped) {
  const IdleChunk chunk = std::exchange(leaving_[index], leaving_.back());
  leaving_.pop_back();
  if (unmapped) {
    heap_.drop(chunk);
    chunks_.erase(chunk.place.base);
  } else {
    heap_.restore(chunk);
    chunks_.at(chunk.place.base).leaving = false;
  }
}

void ShadowHeap::drop_all() {
  while (!leaving_.empty()) end_shrink(0, true);
}

void ShadowHeap::close_empty_segments() {
  for (const SegmentId id : heap_.remove_empty_segments()) {
    const auto segment = std::find_if(segments_.begin(), segments_.end(),
                                      [&](const auto& entry) { return entry.second.id == id; });
    promise(segment != segments_.end() && !overlaps(chunks_, segment->first, segment->second.size),
            "only an empty segment closes");
    segments_.erase(segment);
  }
}

Bytes ShadowHeap::trim() {
  const Bytes bytes = begin_shrink(heap_.take_idle(max_size));
  promise(!heap_.usage().idle, "a trim leaves no idle chunk");
  drop_all();
  close_empty_segments();
  return bytes;
}

Bytes ShadowHeap::sweep(int sweeps) {
  const Bytes bytes = begin_shrink(heap_.sweep(sweeps));
  drop_all();
  return bytes;
}

Address ShadowHeap::random_block(std::mt19937_64& random, bool pending) const {
  std::vector<Address> found;
  for (const auto& [address, block] : blocks_) {
    if ((block.pending != nullptr) == pending) found.push_back(address);
  }
  return found.empty() ? 0 : found[random() % found.size()];
}

void ShadowHeap::random_step(std::mt19937_64& random) {
  const Stream stream{random() % 2 == 0 ? 0 : random() % 4 * 8};
  const uint64_t choice = random() % 100;
  if (choice < 38) {
    const LaneKey key{stream, random() % 8 == 0 ? open_graph_pool_ : GraphPoolId::none};
    const Bytes size = random_size(random);
    if (try_allocate(size, key) == 0 && !growth_) {
      begin_growth(size, key, random() % 2 == 0 ? Heap::Fit::roomy : Heap::Fit::exact);
    }
  } else if (choice < 53) {
    if (random() % 3 == 0) swap_growths();
    if (!growth_) return;
    const bool granted = random() % 4 != 0 && heap_.usage().held + growth_->bytes <= capacity_;
    granted ? void(finish_growth()) : cancel_growth();
  } else if (choice < 76) {
    if (const Address block = random_block(random, false)) free(block);
  } else if (choice < 82) {
    if (const Address block = random_block(random, false)) record_use(block, stream);
  } else if (choice < 87) {
    if (const Address block = random_block(random, true)) complete(block);
  } else if (choice < 89) {
    const Bytes wanted = random_size(random);
    const Bytes idle = heap_.usage().idle;
    promise(begin_shrink(heap_.take_idle(wanted)) >= std::min(wanted, idle),
            "as much goes as was asked for, if there is that much");
  } else if (choice < 90) {
    begin_shrink(heap_.sweep(2));
    if (random() % 2 == 0) heap_.note_handover({random_size(random) * 4, 1});
  } else if (choice < 97) {
    for (size_t count = leaving_.size() / 2 + 1; count > 0 && !leaving_.empty(); --count) {
      const size_t index = random() % leaving_.size();
      end_shrink(index, random() % 4 != 0);
    }
  } else if (choice < 98) {
    forget(stream);
  } else if (choice < 99) {
    close_empty_segments();
  } else if (random() % 4 == 0) {
    release_graph_pool(std::exchange(open_graph_pool_, GraphPoolId{number(open_graph_pool_) + 1}));
  }
}

void ShadowHeap::let_go_of_everything() {
  if (growth_) cancel_growth();
  swap_growths();
  if (growth_) cancel_growth();
  drop_all();
  for (const auto& [address, block] : std::map{blocks_}) {
    if (block.pending == nullptr) free(address);
  }
  pass_events();
  release_graph_pool(open_graph_pool_);
}

void ShadowHeap::check() const {
  Usage usage;
  uint64_t live_blocks = 0;
  for (const auto& [address, block] : blocks_) {
    if (block.pending != nullptr) continue;
    usage.live += block.asked;
    usage.rounding += block.size - block.asked;
    ++live_blocks;
  }
  for (const auto& [base, chunk] : chunks_) {
    usage.held += chunk.size;
    if (is_idle(base, chunk)) usage.idle += chunk.size;
  }
  const HeapStats stats = heap_.stats();
  promise(stats.usage == usage, "held, live, rounding and idle are the model's");
  promise(usage.held == usage.live + usage.rounding + usage.trapped() + usage.idle,
          "held = live + rounding + trapped + idle");
  promise(stats.live_blocks == live_blocks, "live blocks are counted");
  promise(stats.chunks_mapped - stats.chunks_unmapped == chunks_.size(), "chunks are counted");
  promise(stats.peak_held >= usage.held && stats.peak_live >= usage.live, "a peak is the highest");

  FreeRangeSizes by_address;
  heap_.for_each_range([&](const Range& range) {
    if (range.state != Range::State::free) return;
    promise(range.next == nullptr || range.next->state != Range::State::free,
            "free ranges merge with their neighbours");
    bool listed = false;
    range.segment->arena->free.for_each(range.size,
                                        [&](const Range* each) { listed |= each == &range; });
    promise(listed, "every free range can be found");
    const Bytes size{range.size};
    by_address.largest = std::max(by_address.largest, size);
    ++by_address
          .counts[std::ranges::lower_bound(free_range_bounds, size) - free_range_bounds.begin()];
  });
  const FreeRangeSizes by_size = heap_.free_range_sizes();
  promise(by_size.counts == by_address.counts && by_size.largest == by_address.largest &&
              by_size.largest == stats.largest_free,
          "every free range is counted with those of its size");
  check_layout();
}

void ShadowHeap::check_layout() const {
  std::array<Layout, 2> expected{};
  const auto is_mapped = [](const Range* range) {
    return range != nullptr && range->state != Range::State::hole;
  };
  const auto add = [](Ranges& ranges, const Range& range) {
    ++ranges.count;
    ranges.bytes += range.size;
  };
  heap_.for_each_range([&](const Range& range) {
    const Arena& arena = *range.segment->arena;
    if (arena.lane->key.graph_pool != GraphPoolId::none) return;
    Layout& layout = expected[arena.is_small() ? 0 : 1];
    if (!is_mapped(range.previous)) ++layout.stretches.count;
    if (range.state == Range::State::pending) add(layout.pending, range);
    if (range.state == Range::State::free && (is_mapped(range.previous) || is_mapped(range.next))) {
      add(layout.gaps, range);
    }
  });
  const std::array<Layout, 2> found = heap_.layout();
  for (size_t i = 0; i < found.size(); ++i) {
    promise(found[i].stretches.count == expected[i].stretches.count &&
                found[i].pending == expected[i].pending && found[i].gaps == expected[i].gaps,
            "the layout is what a walk over the ranges finds");
  }
}

Bytes ShadowHeap::reserved() const {
  Bytes bytes;
  for (const auto& [base, segment] : segments_) bytes += segment.size;
  return bytes;
}

}  // namespace vrampool
