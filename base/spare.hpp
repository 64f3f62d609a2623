#pragma once

#include "base/bytes.hpp"

namespace vrampool {

// What a GPU has beyond every job's floor and the highest peak.
struct Spare {
  Bytes bytes;
  // Those that take turns there, and may each trap some of it.
  uint32_t jobs = 0;

  bool operator==(const Spare&) const = default;
};

}  // namespace vrampool
