#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "base/usage.hpp"
#include "libclient/heap/range.hpp"

namespace vrampool {

// Every block is aligned to this, and takes a multiple of it. cuBLAS and PyTorch assume as much.
constexpr Bytes block_alignment = 512_B;

// An arena's free ranges, for exact best fit with ties to the lowest address.
//
// The range at the frontier, where the arena grows, is the last resort. So the choice depends
// neither on when ranges were freed nor on how far the arena has grown, and a training step that
// repeats lands where it did before and maps nothing.
//
// A bitmap finds the size class in a few instructions. Each class is a treap, which nearly always
// has one or two nodes, and stays logarithmic when it has a million.
class FreeRanges {
 public:
  uint64_t count() const { return count_; }
  uint64_t bytes() const { return bytes_; }

  void insert(Range* range) {
    ++count_;
    bytes_ += range->size;
    if (range->end() == frontier_) {
      last_resort_ = range;
      return;
    }
    const size_t index = class_of(range->size);
    ++counts_[index];
    Range** link = &roots_[index];
    words_[index / 64] |= bit(index % 64);
    summary_ |= bit(index / 64);
    while (*link != nullptr && priority(*link) > priority(range))
      link = &child_toward(*link, range);

    // What was below this place is split in two around the new node.
    Range* rest = *link;
    *link = range;
    Range** smaller = &range->smaller;
    Range** larger = &range->larger;
    while (rest != nullptr) {
      if (before(rest, range)) {
        *smaller = rest;
        smaller = &rest->larger;
        rest = rest->larger;
      } else {
        *larger = rest;
        larger = &rest->smaller;
        rest = rest->smaller;
      }
    }
    *smaller = *larger = nullptr;
  }

  void erase(Range* range) {
    discount(range);
    if (range == last_resort_) {
      last_resort_ = nullptr;
      return;
    }
    const size_t index = class_of(range->size);
    Range** link = &roots_[index];
    while (*link != range) link = &child_toward(*link, range);
    unlink(link, index);
  }

  // Removes and returns the best fit, or null.
  Range* take(uint64_t size) {
    size_t index = class_of(size);
    Range** best = nullptr;
    for (Range** link = &roots_[index]; *link != nullptr;) {
      if ((*link)->size >= size) best = link;
      link = (*link)->size >= size ? &(*link)->smaller : &(*link)->larger;
    }
    if (best == nullptr) {
      index = next_class(index + 1);
      if (index == class_count) {
        const bool fits = last_resort_ != nullptr && last_resort_->size >= size;
        return fits ? discount(std::exchange(last_resort_, nullptr)) : nullptr;
      }
      for (best = &roots_[index]; (*best)->smaller != nullptr;) best = &(*best)->smaller;
    }
    Range* range = *best;
    unlink(best, index);
    return discount(range);
  }

  // It holds for the ranges that are inserted from now on.
  void move_frontier(Address frontier) {
    frontier_ = frontier;
    if (last_resort_ != nullptr) insert(discount(std::exchange(last_resort_, nullptr)));
  }

  uint64_t largest() const {
    const uint64_t at_frontier = last_resort_ != nullptr ? last_resort_->size : 0;
    if (summary_ == 0) return at_frontier;
    const size_t word = 63 - std::countl_zero(summary_);
    const Range* node = roots_[word * 64 + 63 - std::countl_zero(words_[word])];
    while (node->larger != nullptr) node = node->larger;
    return std::max(node->size, at_frontier);
  }

  // These two take a time that does not grow with the ranges. `bound` is a power of two.
  uint64_t count_above(Bytes bound) const {
    return std::accumulate(counts_.begin() + class_of(bound.count()) + 1, counts_.end(),
                           uint64_t{0});
  }
  FreeRangeSizes sizes() const {
    FreeRangeSizes sizes{.largest = Bytes{largest()}};
    const auto add = [&](size_t index, uint64_t count) {
      const auto is_below = [&](Bytes bound) { return class_of(bound.count()) < index; };
      sizes.counts[std::ranges::count_if(free_range_bounds, is_below)] += count;
    };
    for (size_t index = next_class(0); index != class_count; index = next_class(index + 1)) {
      add(index, counts_[index]);
    }
    if (last_resort_ != nullptr) add(class_of(last_resort_->size), 1);
    return sizes;
  }

  // Visits at least the ranges of `least` bytes and more.
  template <class Visit>
  void for_each(uint64_t least, Visit visit) const {
    for (size_t index = next_class(class_of(std::max<uint64_t>(least, 1))); index != class_count;
         index = next_class(index + 1)) {
      walk(roots_[index], visit);
    }
    if (last_resort_ != nullptr) visit(last_resort_);
  }

 private:
  // 16 classes to each power of two, up to 2^48 bytes. A power of two is the largest of its class.
  static constexpr int class_bits = 4;
  static constexpr size_t class_count = 576;

  static constexpr uint64_t bit(size_t index) { return uint64_t{1} << index; }

  static size_t class_of(uint64_t size) {
    const uint64_t units = (size - 1) / block_alignment.count();
    const int shift = 63 - std::countl_zero(units | bit(class_bits)) - class_bits;
    return (static_cast<size_t>(shift) << class_bits) + (units >> shift);
  }

  // The first class from `index` on that has a range, or class_count.
  size_t next_class(size_t index) const {
    if (const uint64_t here = words_[index / 64] >> index % 64; here != 0) {
      return index + std::countr_zero(here);
    }
    const uint64_t later = summary_ & ~(bit(index / 64 + 1) - 1);
    if (later == 0) return class_count;
    const size_t word = std::countr_zero(later);
    return word * 64 + std::countr_zero(words_[word]);
  }

  // A node's own address, mixed. It shapes the tree and has no effect on which range is chosen.
  static uint64_t priority(const Range* range) {
    const uint64_t mixed = reinterpret_cast<uintptr_t>(range) * 0x9e3779b97f4a7c15;
    return (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
  }

  static bool before(const Range* a, const Range* b) {
    return a->size != b->size ? a->size < b->size : a->begin < b->begin;
  }

  static Range*& child_toward(Range* node, const Range* target) {
    return before(target, node) ? node->smaller : node->larger;
  }

  Range* discount(Range* range) {
    --count_;
    bytes_ -= range->size;
    return range;
  }

  void unlink(Range** link, size_t index) {
    Range* smaller = (*link)->smaller;
    Range* larger = (*link)->larger;
    while (smaller != nullptr && larger != nullptr) {
      if (priority(smaller) > priority(larger)) {
        *link = smaller;
        link = &smaller->larger;
        smaller = smaller->larger;
      } else {
        *link = larger;
        link = &larger->smaller;
        larger = larger->smaller;
      }
    }
    *link = smaller != nullptr ? smaller : larger;
    if (--counts_[index] == 0) {
      words_[index / 64] &= ~bit(index % 64);
      if (words_[index / 64] == 0) summary_ &= ~bit(index / 64);
    }
  }

  template <class Visit>
  static void walk(Range* node, Visit& visit) {
    for (; node != nullptr; node = node->larger) {
      walk(node->smaller, visit);
      visit(node);
    }
  }

  Address frontier_ = 0;
  Range* last_resort_ = nullptr;
  uint64_t count_ = 0;
  uint64_t bytes_ = 0;
  uint64_t summary_ = 0;
  std::array<uint64_t, class_count / 64 + 1> words_{};
  std::array<Range*, class_count> roots_{};
  std::array<uint32_t, class_count> counts_{};
};

}  // namespace vrampool
