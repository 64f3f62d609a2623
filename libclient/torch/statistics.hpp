// torch.cuda.memory_stats() for one device.
#pragma once

#include <vrampool/internal.h>

#include "errors.hpp"
#include "heap_view.hpp"
#include "locks.hpp"
#include "tally.hpp"

namespace vrampool::adapter {

// Thread-safe. Blocks are counted as they come and go. The heap also changes on a thread of
// the library's, so the figures of its layout are sampled here, whenever they are read.
class alignas(64) Statistics {
 public:
  std::atomic<int64_t> retries = 0;
  std::atomic<int64_t> failures = 0;

  // Only for a vrampool_internal_note, which has the heap's lock.
  Tally& tally_under_lock() { return tally_; }

  template <class Body>
  void with_tally(vrampool_client* client, DeviceIndex device, Body body) {
    auto bound = [&] { body(tally_); };
    const auto call = [](void* context, int, size_t) {
      (*static_cast<decltype(bound)*>(context))();
    };
    require(vrampool_internal_locked(client, device, call, &bound));
  }

  Tally tally(vrampool_client* client, DeviceIndex device) {
    Tally copy;
    with_tally(client, device, [&](const Tally& tally) { copy = tally; });
    return copy;
  }

  // `native` are the figures of PyTorch's allocator, which has only the private pools.
  caching::DeviceStats read(vrampool_client* client, DeviceIndex device,
                            const caching::DeviceStats& native) {
    const Lock lock{mutex_};
    const HeapView view{client, device};
    const vrampool_stats heap = stats_of(client, device);
    const Tally tally = this->tally(client, device);

    Levels segments, reserved, pending, pending_bytes, gaps, gap_bytes;
    for (const caching::SegmentInfo& segment : view.segments) {
      const SizeClass size_class = segment.is_large ? large_sizes : small_sizes;
      segments.add(size_class, 1);
      reserved.add(size_class, segment.total_size);
      for (const caching::BlockInfo& block : segment.blocks) {
        if (block.allocated || segment.active_size == 0) continue;
        (block.active ? pending : gaps).add(size_class, 1);
        (block.active ? pending_bytes : gap_bytes).add(size_class, block.size);
      }
    }
    segments.add(native.segment);
    gaps.add(native.inactive_split);
    gap_bytes.add(native.inactive_split_bytes);
    reserved.add(native.reserved_bytes);
    // The chunks behind private pools, beyond their segments.
    const auto spare = static_cast<int64_t>(heap.held_bytes - view.backing_bytes) +
                       native.reserved_bytes[all_sizes].current - reserved.now[all_sizes];
    reserved.add(large_sizes, std::max<int64_t>(spare, 0));

    // The heap knows its true peak, which a sample can miss.
    Levels highest = reserved;
    highest.add(large_sizes, heap.peak_held_bytes - heap.held_bytes);
    if (peak_held_ != heap.peak_held_bytes) highest.move(reserved_);
    peak_held_ = heap.peak_held_bytes;

    caching::DeviceStats stats = native;
    stats.allocation = tally.blocks;
    stats.allocated_bytes = tally.rounded;
    stats.requested_bytes = tally.requested;
    stats.active = pending.on_top_of(tally.blocks);
    stats.active_bytes = pending_bytes.on_top_of(tally.rounded);
    stats.segment = segments.move(segments_);
    stats.reserved_bytes = reserved.move(reserved_);
    stats.inactive_split = gaps.move(gaps_);
    stats.inactive_split_bytes = gap_bytes.move(gap_bytes_);
    stats.num_alloc_retries = retries;
    stats.num_ooms = failures;
    stats.num_device_alloc = static_cast<int64_t>(heap.chunks_mapped - at_reset_.chunks_mapped);
    stats.num_device_free = static_cast<int64_t>(heap.chunks_unmapped - at_reset_.chunks_unmapped);
    return stats;
  }

  // These two follow a read(), so that the samples are fresh.
  void reset_peaks(vrampool_client* client, DeviceIndex device) {
    const Lock lock{mutex_};
    check(vrampool_reset_peaks(client, device));
    peak_held_ = 0;
    for_each_stat(client, device, [](auto& stat) { stat.reset_peak(); });
  }

  void reset_accumulated(vrampool_client* client, DeviceIndex device) {
    const Lock lock{mutex_};
    at_reset_ = stats_of(client, device);
    retries = failures = 0;
    for_each_stat(client, device, [](auto& stat) { stat.reset_accumulated(); });
  }

 private:
  // The present values of a StatArray.
  struct Levels {
    void add(SizeClass size_class, size_t amount) {
      now[all_sizes] += static_cast<int64_t>(amount);
      now[size_class] += static_cast<int64_t>(amount);
    }

    void add(const StatArray& stats) {
      for (size_t i = 0; i < now.size(); ++i) now[i] += stats[i].current;
    }

    // Takes `stats` to these levels.
    const StatArray& move(StatArray& stats) const {
      for (size_t i = 0; i < now.size(); ++i) {
        const int64_t change = now[i] - stats[i].current;
        change >= 0 ? stats[i].increase(change) : stats[i].decrease(-change);
      }
      return stats;
    }

    StatArray on_top_of(StatArray stats) const {
      for (size_t i = 0; i < now.size(); ++i) {
        stats[i].current += now[i];
        stats[i].freed -= std::min(now[i], stats[i].freed);
        stats[i].peak = std::max(stats[i].peak, stats[i].current);
      }
      return stats;
    }

    std::array<int64_t, 3> now{};
  };

  template <class Change>
  void for_each_stat(vrampool_client* client, DeviceIndex device, Change change) REQUIRES(mutex_) {
    with_tally(client, device, [&](Tally& tally) { tally.for_each_stat(change); });
    for (StatArray* stats : {&segments_, &reserved_, &gaps_, &gap_bytes_}) {
      for (auto& stat : *stats) change(stat);
    }
  }

  // Guarded by the lock of the device's heap, which is taken after mutex_.
  Tally tally_;
  Mutex mutex_;
  StatArray segments_ GUARDED_BY(mutex_);
  StatArray reserved_ GUARDED_BY(mutex_);
  StatArray gaps_ GUARDED_BY(mutex_);
  StatArray gap_bytes_ GUARDED_BY(mutex_);
  uint64_t peak_held_ GUARDED_BY(mutex_) = 0;
  vrampool_stats at_reset_ GUARDED_BY(mutex_){};
};

}  // namespace vrampool::adapter
