// The counts that memory_stats() gives of PyTorch's blocks. The heap's own figures would not do:
// they have other libraries' blocks, and lack those inside the private pools.
#pragma once

#include "releases.hpp"

namespace vrampool::adapter {

// Places in a StatArray.
enum SizeClass : size_t { all_sizes, small_sizes, large_sizes };

constexpr size_t rounded(size_t bytes) { return (bytes + 511) & ~size_t{511}; }

struct Tally {
  void add(size_t bytes) { count<&Stat::increase>(bytes); }
  void remove(size_t bytes) { count<&Stat::decrease>(bytes); }

  size_t requested_in_heap() const {
    return static_cast<size_t>(requested[all_sizes].current - requested_in_private_pools);
  }

  template <class Change>
  void for_each_stat(Change change) {
    for (StatArray* stats : {&blocks, &rounded, &requested}) {
      for (Stat& stat : *stats) change(stat);
    }
  }

  StatArray blocks;
  StatArray rounded;
  StatArray requested;
  int64_t requested_in_private_pools = 0;

 private:
  using Stat = StatArray::value_type;

  template <auto change>
  void count(size_t bytes) {
    count_in<change>(all_sizes, bytes);
    count_in<change>(bytes <= (1 << 20) ? small_sizes : large_sizes, bytes);
  }

  template <auto change>
  void count_in(SizeClass size_class, size_t bytes) {
    (blocks[size_class].*change)(1);
    (rounded[size_class].*change)(adapter::rounded(bytes));
    (requested[size_class].*change)(bytes);
  }
};

}  // namespace vrampool::adapter
