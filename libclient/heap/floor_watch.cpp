#include "libclient/heap/floor_watch.hpp"

#include <utility>

#include "base/bytes.hpp"

namespace vrampool {
namespace {

// Within this share of a step's swing, a heap is at its floor.
constexpr uint64_t tolerance_share = 32;
// A smaller swing frees no chunk, and one below a share of the last is a ripple within a step.
constexpr Bytes least_swing = 2_MiB;
constexpr uint64_t ripple_share = 4;

}  // namespace

bool FloorWatch::examine(uint64_t live) {
  if (live <= level_) {
    // On the way down each dip is lower than the last, and none of them ends a step.
    const bool is_passing = live + swing_ / tolerance_share < floor_;
    const uint64_t rise = top_ - std::min(top_, std::max(live, floor_));
    if (!is_passing && rise >= std::max(swing_ / ripple_share, least_swing.count())) {
      const uint64_t taken = patience_ - dips_left_ + 1;
      patience_ = std::max(2 * taken, patience_ - patience_ / 8);
      const uint64_t before = swing_;
      settle_on(live, live);
      const bool is_even =
          std::max(before, swing_) - std::min(before, swing_) <= swing_ / tolerance_share;
      even_steps_ = is_even ? even_steps_ + 1 : 0;
      return std::exchange(confirmed_, true);
    }
    if (live < floor_) {
      swing_ = std::max(swing_, rise) + std::exchange(floor_, live) - live;
      top_ = live;
      level_ = floor_ + swing_ / tolerance_share;
    }
    if (--dips_left_ != 0) return false;
  }
  confirmed_ = confirmed_ && low_ <= level_;
  patience_ *= 2;
  settle_on(low_, live);
  return false;
}

void FloorWatch::settle_on(uint64_t floor, uint64_t live) {
  floor_ = floor;
  swing_ = top_ - floor;
  level_ = floor + swing_ / tolerance_share;
  top_ = live;
  low_ = UINT64_MAX;
  dips_left_ = patience_;
}

}  // namespace vrampool
