#pragma once

#include <string>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace vrampool {

// A job's pauses.
struct PauseFigures {
  // These four add up.
  uint64_t count = 0;
  Bytes moved;  // to host memory
  Duration paused{};
  Duration waking{};  // from the call that wanted it awake, the wait for memory included
  // These three are of the latest.
  std::string reason;  // it goes after "paused"
  Bytes stayed;        // on its GPUs
  Duration latest_waking{};
};

}  // namespace vrampool
