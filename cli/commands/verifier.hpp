#pragma once

#include <map>

#include "device/backend.hpp"

namespace vrampool::cli {

// Checks that blocks are aligned, lie apart, and keep their bytes.
//
// Each block is stamped at its head, at its tail and wherever a chunk could begin in it. That
// reaches every mapping under the block, and touches only a page in 512.
class Verifier {
 public:
  Verifier(Backend& backend, int device);

  Result<> stamp(Address block, Bytes size);
  // Forgets the block, which is about to be freed.
  Result<> check(Address block);
  Result<> check_all() const;

 private:
  struct Stamped {
    Bytes size;
    uint64_t seed;
  };

  Result<> compare(Address block, const Stamped& stamped) const;

  Backend& backend_;
  int device_;
  // Unlike any other block's, in this process or another.
  uint64_t next_seed_;
  std::map<Address, Stamped> live_;
};

}  // namespace vrampool::cli
