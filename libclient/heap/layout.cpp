#include "libclient/heap/layout.hpp"

namespace vrampool {
namespace {

bool is_in_graph_pool(const Arena& arena) {
  return arena.lane->key.graph_pool != GraphPoolId::none;
}

}  // namespace

void for_each_stretch(const Lanes& lanes,
                      const std::function<void(const Range&, uint64_t)>& visit) {
  lanes.for_each_arena([&](const Arena& arena) {
    if (is_in_graph_pool(arena)) return;
    for (const Segment& segment : arena.segments) {
      const Range* first = segment.first;
      for (const auto& [begin, hole] : segment.holes) {
        if (hole != first) visit(*first, begin - first->begin);
        first = hole->next;
      }
      if (first != nullptr) visit(*first, segment.base + segment.size.count() - first->begin);
    }
  });
}

std::array<Layout, 2> layout_of(const Lanes& lanes) {
  std::array<Layout, 2> layouts{};
  const auto of = [&](const Arena& arena) -> Layout& { return layouts[arena.is_small() ? 0 : 1]; };
  lanes.for_each_arena([&](const Arena& arena) {
    if (is_in_graph_pool(arena)) return;
    Layout& layout = of(arena);
    layout.stretches.bytes += arena.held.count();
    layout.pending.count += arena.pending_count;
    layout.pending.bytes += arena.pending_bytes;
    layout.gaps.count += arena.free.count();
    layout.gaps.bytes += arena.free.bytes();
  });
  for_each_stretch(lanes, [&](const Range& first, uint64_t size) {
    Layout& layout = of(*first.segment->arena);
    ++layout.stretches.count;
    if (first.state != Range::State::free || first.size != size) return;
    --layout.gaps.count;
    layout.gaps.bytes -= size;
  });
  return layouts;
}

}  // namespace vrampool
