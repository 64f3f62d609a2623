// How large a chunk may be on a heap's way back from a handover. A large one is cheap to map, and
// can trap more: between blocks at the peak, and around blocks that outlive a step.
#pragma once

#include <algorithm>

#include "base/spare.hpp"

namespace vrampool {

// What one turn has shown, of the arenas for large blocks.
struct Leeway {
  // `ceiling` is the most that the job can hold. A chunk of `usual` size is worth its risk even
  // where nothing can be spared.
  Bytes largest_chunk(Bytes ceiling, Bytes usual) const {
    // Half of what can be spared is for the peak of whoever has the turn, and half for all floors.
    const Bytes at_peak = std::min(spare.bytes / 2, ceiling.beyond(peak));
    const Bytes at_floor = spare.bytes / 2 / std::max(spare.jobs, 1U);
    // Each gap traps about a chunk, which is harmless if the whole of them can stay mapped.
    const uint64_t traps = reach.beyond(peak) > at_peak ? 2 * gaps + 1 : 1;
    const Bytes affordable = std::max(usual, std::min(at_peak / traps, at_floor));
    return kept == 0 ? affordable : std::min(affordable, std::max(at_floor, usual * 2) / kept);
  }

  Spare spare;
  // The most that the heap has held and not had idle, and all that it has ever had mapped.
  Bytes peak;
  Bytes reach;
  // The most gaps that a chunk would fit in, at any of the turn's growths.
  uint64_t gaps = 0;
  // The turn's chunks that blocks have kept past its end. The next may keep as many.
  uint64_t kept = 0;
};

}  // namespace vrampool
