#include "libclient/heap/tiling.hpp"

namespace vrampool {

void Tiling::let_shrink(Arena& arena) {
  if (std::exchange(arena.can_shrink, true)) return;
  arena.free.for_each(0, [this](Range* range) { count_idle(range); });
}

void Tiling::make_hole(Range* range) {
  auto& holes = range->segment->holes;
  range->state = State::hole;
  if (range->next != nullptr && range->next->state == State::hole) {
    holes.erase(range->next->begin);
    absorb_next(range);
  }
  if (range->previous != nullptr && range->previous->state == State::hole) {
    absorb_next(range->previous);
  } else {
    holes.emplace(range->begin, range);
  }
}

void Tiling::cover(Segment& segment) {
  segment.first = store_.take();
  *segment.first = {.begin = segment.base, .size = segment.size.count(), .segment = &segment};
  make_hole(segment.first);
}

}  // namespace vrampool
