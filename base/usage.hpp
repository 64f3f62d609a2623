#pragma once

#include <algorithm>
#include <array>

#include "base/bytes.hpp"

namespace vrampool {

// Where held bytes are: held = live + rounding + trapped + idle.
struct Usage {
  Bytes held;
  Bytes live;      // asked for by blocks
  Bytes rounding;  // lost to the alignment of blocks
  Bytes idle;      // in chunks that could be given back

  // Free, but in a chunk that cannot be given back.
  Bytes trapped() const { return held - live - rounding - idle; }

  double fragmentation() const {
    if (!held) return 0;
    return static_cast<double>((rounding + trapped()).count()) / static_cast<double>(held.count());
  }

  // A client's own figures, made to add up to the ledger's. What the ledger has beyond them is on
  // its way to or from the client, and holds no block.
  Usage fitted_to(Bytes ledger_held) const {
    Usage fitted{.held = ledger_held, .live = std::min(live, ledger_held)};
    fitted.rounding = std::min(rounding, ledger_held - fitted.live);
    const Bytes rest = ledger_held - fitted.live - fitted.rounding;
    fitted.idle = rest.beyond(held.beyond(live).beyond(rounding).beyond(idle));
    return fitted;
  }

  Usage& operator+=(const Usage& other) {
    held += other.held;
    live += other.live;
    rounding += other.rounding;
    idle += other.idle;
    return *this;
  }
  bool operator==(const Usage&) const = default;
};

// Free ranges are counted in classes up to 64 KiB, 1 MiB, 16 MiB, 256 MiB, and above.
constexpr std::array free_range_bounds{64_KiB, 1_MiB, 16_MiB, 256_MiB};

struct FreeRangeSizes {
  Bytes largest;
  std::array<uint64_t, free_range_bounds.size() + 1> counts{};

  FreeRangeSizes& operator+=(const FreeRangeSizes& other) {
    largest = std::max(largest, other.largest);
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    return *this;
  }
};

}  // namespace vrampool
