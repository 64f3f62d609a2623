#pragma once

#include <utility>
#include <vector>

#include "libclient/heap/range.hpp"

namespace vrampool {

// Live blocks by address. The host cannot read a header in GPU memory, so free() looks here, and
// thereby also catches a double or foreign free.
//
// The chains run through the blocks, newest first. So an insert has no branch and waits for no
// load, and a block that dies young is the first of its chain.
class BlockTable {
 public:
  size_t size() const { return count_; }

  // Call before insert(). It is separate so that a failure to allocate changes nothing.
  void make_room() {
    if (count_ > mask_ / sparseness) [[unlikely]] {
      grow();
    }
  }

  void insert(Range* block) {
    link(block);
    ++count_;
  }

  Range* find(Address address) { return link_to(address); }

  // Removes and returns the block at `address`. Null if there is none, or `accept` turns it down.
  template <class Accept>
  Range* take(Address address, Accept accept) {
    Range*& link = link_to(address);
    if (link == nullptr || !accept(*link)) [[unlikely]] {
      return nullptr;
    }
    --count_;
    return std::exchange(link, link->older);
  }

 private:
  // Chains to a block, at least. Each step along one is a mispredicted branch.
  static constexpr size_t sparseness = 2;

  // Mixed twice: one multiplication alone sends blocks of some sizes to a few chains.
  Range*& chain_of(Address address) {
    const uint64_t mixed = address * 0x9e3779b97f4a7c15;
    return chains_[((mixed ^ mixed >> 32) * 0xd6e8feb86659fd93 >> 32) & mask_];
  }

  void link(Range* block) { block->older = std::exchange(chain_of(block->begin), block); }

  // The null at the end of its chain, if there is no block at `address`.
  Range*& link_to(Address address) {
    Range** link = &chain_of(address);
    while (*link != nullptr && (*link)->begin != address) link = &(*link)->older;
    return *link;
  }

  [[gnu::noinline]] void grow() {
    const std::vector<Range*> old = std::exchange(chains_, std::vector<Range*>(chains_.size() * 2));
    mask_ = chains_.size() - 1;
    for (Range* block : old) {
      while (block != nullptr) link(std::exchange(block, block->older));
    }
  }

  size_t mask_ = 255;
  size_t count_ = 0;
  std::vector<Range*> chains_ = std::vector<Range*>(mask_ + 1);
};

}  // namespace vrampool
