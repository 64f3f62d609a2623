#pragma once

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace vrampool {

// The times that a heap has come back down to its floor. They stand in for steps that a program
// does not mark.
struct FloorReturns {
  uint64_t count = 0;
  TimePoint latest;
  // Held and not idle: at the latest, and at most.
  Bytes floor;
  Bytes peak;
  // Its latest steps have not all been of one height.
  bool vary = false;
};

}  // namespace vrampool
