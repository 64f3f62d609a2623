// test_client's commands on named segments. Each has one opening for each name.
//
//   segment open NAME KEY=VALUE...   -> "filling" or "ready"
//   segment fill NAME BYTES SEED     allocates or grows it, and writes the pattern to the new part
//   segment publish NAME
//   segment check NAME SEED          -> its size. It refreshes, and compares every byte.
//   segment address NAME             -> the address
//   segment close NAME
//   segment remove NAME [OWNER]
#pragma once

#include <vrampool/segment.h>

#include <istream>
#include <map>

#include "base/result.hpp"

namespace vrampool::test {

// Bytes that depend on their offset and the seed, and do not repeat.
std::string pattern(uint64_t seed, Bytes size, Bytes offset = 0_B);

class SegmentCommands {
 public:
  Result<std::string> obey(vrampool_client* client, std::istream& words);

 private:
  std::map<std::string, vrampool_segment*> segments_;
};

}  // namespace vrampool::test
