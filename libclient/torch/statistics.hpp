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

  // `body` also gets the heap's live bytes of that moment.
  template <class Body>
  void with_tally(vrampool_client* client, DeviceIndex device, Body body) {
    auto bound = [&](size_t live) { body(tally_, live); };
    const auto call = [](void* context, int, size_t live) {
      (*static_cast<decltype(bound)*>(context))(live);
    };
    require(vrampool_internal_locked(client, device, call, &bound));
  }

  Tally tally(vrampool_client* client, DeviceIndex device) {
    Tally copy;
    with_tally(client, device, [&](const Tally& tally, size_t /*live*/) { copy = tally; });
    return copy;
  }

  // `native` are the figures of PyTorch's allocator, which has only the private pools. Of their
  // segments, `outside` bytes are not in the heap.
  caching::DeviceStats read(vrampool_client* client, DeviceIndex device,
                            const caching::DeviceStats& native, size_t outside) {
    const Lock lock{mutex_};
    std::array<vrampool_internal_layout, 3> layouts{};
    require(
        vrampool_internal_get_layout(client, device, &layouts[small_sizes], &layouts[large_sizes]));
    const vrampool_stats heap = stats_of(client, device);
    const Tally tally = this->tally(client, device);

    Levels segments, reserved, pending, pending_bytes, gaps, gap_bytes;
    for (const SizeClass size_class : {small_sizes, large_sizes}) {
      const vrampool_internal_layout& layout = layouts[size_class];
      segments.add(size_class, layout.stretches.count);
      reserved.add(size_class, layout.stretches.bytes);
      gaps.add(size_class, layout.gaps.count);
      gap_bytes.add(size_class, layout.gaps.bytes);
      pending.add(size_class, layout.pending.count + native.active[size_class].current -
                                  native.allocation[size_class].current);
      pending_bytes.add(size_class, layout.pending.bytes + native.active_bytes[size_class].current -
                                        native.allocated_bytes[size_class].current);
    }
    segments.add(native.segment);
    gaps.add(native.inactive_split);
    gap_bytes.add(native.inactive_split_bytes);
    reserved.add(native.reserved_bytes);
    // The chunks behind private pools, beyond their segments.
    const auto spare = static_cast<int64_t>(heap.held_bytes + outside) - reserved.now[all_sizes];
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
    stats.num_alloc_retries = retries + native.num_alloc_retries;
    stats.num_ooms = failures + native.num_ooms;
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
    with_tally(client, device, [&](Tally& tally, size_t /*live*/) { tally.for_each_stat(change); });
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
