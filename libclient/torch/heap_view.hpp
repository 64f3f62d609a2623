// A heap as PyTorch describes memory: in segments, each a mapped stretch of one stream's blocks.
#pragma once

#include <vrampool/internal.h>

#include <algorithm>
#include <vrampool/vrampool.hpp>

#include "forwarder.hpp"

namespace vrampool::adapter {

inline vrampool_stats stats_of(vrampool_client* client, int device) {
  vrampool_stats stats{.size = sizeof stats};
  check(vrampool_get_stats(client, device, &stats));
  return stats;
}

// `visit_all` is vrampool_visit_ranges, or one like it.
inline std::vector<vrampool_range> ranges_by(decltype(vrampool_visit_ranges) visit_all,
                                             vrampool_client* client, int device) {
  std::vector<vrampool_range> ranges;
  const auto keep = [](const vrampool_range* range, void* list) {
    static_cast<std::vector<vrampool_range>*>(list)->push_back(*range);
  };
  check(visit_all(client, device, keep, &ranges));
  return ranges;
}

// A HeapView's segments, with no walk over their blocks.
inline std::vector<vrampool_range> stretches_of(vrampool_client* client, int device) {
  std::vector<vrampool_range> stretches =
      ranges_by(vrampool_internal_visit_stretches, client, device);
  std::ranges::sort(stretches, {}, &vrampool_range::address);
  return stretches;
}

struct HeapView {
  HeapView(vrampool_client* client, DeviceIndex device) {
    for (const vrampool_range& range : ranges_by(vrampool_visit_ranges, client, device)) {
      if (range.graph_pool == 0) add(device, range);
    }
    sort_by_address(segments);
  }

  static void sort_by_address(std::vector<caching::SegmentInfo>& list) {
    std::sort(list.begin(), list.end(),
              [](const auto& a, const auto& b) { return a.address < b.address; });
  }

  // Without the private pools, which PyTorch's allocator describes itself.
  std::vector<caching::SegmentInfo> segments;

 private:
  void add(DeviceIndex device, const vrampool_range& range) {
    const auto address = reinterpret_cast<size_t>(range.address);
    const auto continues = [&](const caching::SegmentInfo& last) {
      return last.address + last.total_size == address && last.stream == range.stream &&
             last.is_large == (range.small == 0);
    };
    if (segments.empty() || !continues(segments.back())) {
      segments.push_back({.device = device,
                          .address = address,
                          .stream = static_cast<cudaStream_t>(range.stream),
                          .is_large = range.small == 0,
                          .is_expandable = true});
    }
    caching::SegmentInfo& segment = segments.back();
    const caching::BlockInfo& block = segment.blocks.emplace_back(
        caching::BlockInfo{.size = range.bytes,
                           .allocated = range.state == VRAMPOOL_RANGE_LIVE,
                           .active = range.state != VRAMPOOL_RANGE_FREE});
    segment.total_size += block.size;
    segment.allocated_size += block.allocated ? block.size : 0;
    segment.active_size += block.active ? block.size : 0;
  }
};

}  // namespace vrampool::adapter
