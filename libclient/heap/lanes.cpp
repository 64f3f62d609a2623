#include "libclient/heap/lanes.hpp"

namespace vrampool {

Lane& Lanes::look_up(LaneKey key) {
  const auto [entry, added] = lanes_.try_emplace(key);
  Lane& lane = entry->second;
  if (added) {
    lane.key = key;
    for (Arena& arena : lane.arenas) {
      arena.lane = &lane;
      arena.can_shrink = key.graph_pool == GraphPoolId::none;
    }
  }
  // A new stream can have a forgotten one's handle.
  lane.fence = key.graph_pool == GraphPoolId::none ? Fence::stream : Fence::device;
  recent_ = &lane;
  return lane;
}

void Lanes::forget(Stream stream) {
  if (const auto entry = lanes_.find({stream}); entry != lanes_.end()) {
    entry->second.fence = Fence::none;
    recent_ = nullptr;
  }
}

void Lanes::remove_empty() {
  recent_ = nullptr;
  std::erase_if(lanes_, [](const auto& entry) {
    return entry.second.arenas[0].segments.empty() && entry.second.arenas[1].segments.empty();
  });
}

}  // namespace vrampool
