#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "libclient/heap/range.hpp"

namespace vrampool {

// Live blocks by address. The host cannot read a header in GPU memory, so free() looks here, and
// thereby also catches a double or foreign free.
//
// The chains run through the blocks, newest first. So an insert has no branch and waits for no
// load, and a block that dies young is the first of its chain.
//
// It grows by splitting one page of chains at a time, so no malloc waits for a million blocks to
// be moved. Until a page has been split, the directory has it twice.
class BlockTable {
 public:
  BlockTable() { directory_.push_back(pages_.emplace_back(std::make_unique<Page>()).get()); }

  size_t size() const { return count_; }

  // Call before insert(). It is separate so that a failure to allocate changes nothing.
  void make_room() {
    if (count_ >= room_) [[unlikely]] {
      split_next_page();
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
  static constexpr size_t sparseness = 4;
  static constexpr size_t chains_a_page = 512;
  using Page = std::array<Range*, chains_a_page>;

  // Mixed twice: one multiplication alone sends blocks of some sizes to a few chains.
  Range*& chain_of(Address address) {
    const uint64_t mixed = address * 0x9e3779b97f4a7c15;
    const uint64_t hash = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93 >> 32;
    return (*directory_[hash / chains_a_page & mask_])[hash % chains_a_page];
  }

  void link(Range* block) { block->older = std::exchange(chain_of(block->begin), block); }

  // The null at the end of its chain, if there is no block at `address`.
  Range*& link_to(Address address) {
    Range** link = &chain_of(address);
    while (*link != nullptr && (*link)->begin != address) link = &(*link)->older;
    return *link;
  }

  [[gnu::noinline]] void split_next_page() {
    const size_t added = pages_.size();
    if (added == directory_.size()) {
      directory_.resize(2 * added);
      std::copy_n(directory_.data(), added, directory_.data() + added);
      mask_ = directory_.size() - 1;
    }
    Page* page = pages_.emplace_back(std::make_unique<Page>()).get();
    for (Range*& chain : *std::exchange(directory_[added], page)) {
      Range* block = std::exchange(chain, nullptr);
      while (block != nullptr) link(std::exchange(block, block->older));
    }
    room_ += chains_a_page / sparseness;
  }

  size_t mask_ = 0;
  size_t count_ = 0;
  size_t room_ = chains_a_page / sparseness;
  std::vector<Page*> directory_;
  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace vrampool
