// Finds the end of a step that the program does not mark: its live bytes are back down where they
// were before it.
//
// The floor is the lowest dip lately. If the heap does not come back to it for twice as long as it
// used to take, the lowest dip since takes its place. Time is counted in dips: the
// allocations that follow a free.
#pragma once

#include <algorithm>
#include <cstdint>

namespace vrampool {

class FloorWatch {
 public:
  // Before each allocation. True once for each return to the floor.
  bool is_back(uint64_t live) {
    if (live >= last_) return false;
    last_ = live;
    low_ = std::min(low_, live);
    return (live <= level_ || --dips_left_ == 0) && examine(live);
  }
  // After each.
  void note(uint64_t live) {
    last_ = live;
    top_ = std::max(top_, live);
  }
  // Whether the latest steps have not all been of one height.
  bool do_steps_vary() const { return even_steps_ < 5; }

 private:
  bool examine(uint64_t live);
  void settle_on(uint64_t floor, uint64_t live);

  uint64_t last_ = 0;
  // Since the last return, or the last change of floor.
  uint64_t top_ = 0;
  uint64_t low_ = UINT64_MAX;
  // At or below this, it is at its floor.
  uint64_t level_ = 0;
  uint64_t dips_left_ = 1;

  uint64_t patience_ = 1;
  uint64_t floor_ = 0;
  // How far its last step rose above the floor.
  uint64_t swing_ = 0;
  uint64_t even_steps_ = 0;
  // It has been at this floor before, and is not just passing on its way down.
  bool confirmed_ = false;
};

}  // namespace vrampool
