// The counts that memory_stats() gives of PyTorch's blocks. The heap's own figures would not do:
// they have other libraries' blocks, and lack those inside the private pools.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include "locks.hpp"

namespace vrampool::adapter {

using c10::CachingAllocator::StatArray;

// Places in a StatArray.
enum SizeClass : size_t { all_sizes, small_sizes, large_sizes };

constexpr size_t rounded(size_t bytes) { return (bytes + 511) & ~size_t{511}; }

struct Tally {
  StatArray blocks;
  StatArray rounded;
  StatArray requested;
};

// One device's. Thread-safe. Its lock is taken under the heap's, and no other under it.
class alignas(64) BlockCounter {
 public:
  void add(size_t bytes) { count<&Stat::increase>(bytes); }
  void remove(size_t bytes) { count<&Stat::decrease>(bytes); }

  Tally tally() {
    const Lock lock{lock_};
    return tally_;
  }

  template <class Change>
  void for_each_stat(Change change) {
    const Lock lock{lock_};
    for (StatArray* stats : {&tally_.blocks, &tally_.rounded, &tally_.requested}) {
      for (Stat& stat : *stats) change(stat);
    }
  }

 private:
  using Stat = StatArray::value_type;

  template <auto change>
  void count(size_t bytes) {
    const Lock lock{lock_};
    count_in<change>(all_sizes, bytes);
    count_in<change>(bytes <= (1 << 20) ? small_sizes : large_sizes, bytes);
  }

  template <auto change>
  void count_in(SizeClass size_class, size_t bytes) REQUIRES(lock_) {
    (tally_.blocks[size_class].*change)(1);
    (tally_.rounded[size_class].*change)(rounded(bytes));
    (tally_.requested[size_class].*change)(bytes);
  }

  SpinLock lock_;
  Tally tally_ GUARDED_BY(lock_);
};

}  // namespace vrampool::adapter
