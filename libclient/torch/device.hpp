// What the adapter keeps for each GPU, and the sum that the program's fraction binds.
#pragma once

#include <c10/util/ScopeExit.h>

#include "card.hpp"
#include "statistics.hpp"

namespace vrampool::adapter {

// The growth that a block needs would take the process past its fraction.
struct PastFraction : std::exception {};

// Thread-safe.
struct Device {
  // The most that the heap may hold. Other libraries' blocks come on top of the fraction.
  size_t most_held(vrampool_client* client, DeviceIndex index) {
    const size_t allowed = card.allowed();
    if (allowed == Card::unbounded) return allowed;
    size_t others = 0;
    statistics.with_tally(client, index, [&](const Tally& tally, size_t live) {
      others = live - std::min<size_t>(live, tally.requested_in_heap() + untallied);
    });
    return allowed + others - std::min<size_t>(allowed + others, outside);
  }

  // While the result lasts, that many of the heap's live bytes may be PyTorch's and in no tally.
  [[nodiscard]] auto in_passing(size_t bytes) {
    untallied += bytes;
    return c10::make_scope_exit([this, bytes] { untallied -= bytes; });
  }

  Statistics statistics;
  Card card;
  // The segments of private pools that are in the heap, and blocks in passing.
  std::atomic<size_t> untallied = 0;
  // The segments that come from the program's own allocators.
  std::atomic<size_t> outside = 0;
  // A block of a private pool has been used on a second stream.
  std::atomic<bool> has_recorded_private_blocks = false;
};

}  // namespace vrampool::adapter
