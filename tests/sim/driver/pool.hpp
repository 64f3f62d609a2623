// A stream-ordered pool: one range of addresses, with memory mapped in steps under those in use.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <map>
#include <set>

#include "tests/sim/driver/frontier.hpp"

namespace vrampool::sim {

class Driver;
struct Stream;

// What a pool, or the memory for graphs, grows and shrinks by.
inline constexpr std::size_t pool_step = std::size_t{32} << 20;

class Pool {
 public:
  Pool(Driver& driver, int on_bank, std::size_t max_size);

  // 0 when there is no room.
  CUdeviceptr allocate(Stream& on, std::size_t size);
  // The allocation can be reused behind `work`, which is `stream`'s.
  void free(CUdeviceptr start, CUstream stream, const Frontier& work);
  // Gives back idle steps, for as long as `keep` bytes stay. False if it gave back none.
  bool trim(std::size_t keep);
  // Counts as complete each free that the GPU can get to now, seen by the program or not.
  void complete_frees();

  [[nodiscard]] bool has(CUdeviceptr start) const { return taken_.contains(start); }
  [[nodiscard]] std::uint64_t reserved() const { return steps_.size() * pool_step; }
  [[nodiscard]] std::uint64_t used() const { return used_; }

  CUmemoryPool handle;
  const int bank;
  bool destroyed = false;  // it stays until its allocations are freed
  std::uint64_t release_threshold = 0;
  std::uint64_t most_reserved = 0;
  std::uint64_t most_used = 0;
  int follows_events = 1;
  int opportunistic = 1;  // only kept: the simulation never takes such a chance
  int adds_dependencies = 1;

 private:
  // Addresses that are allocated, or whose free is pending.
  struct Range {
    CUdeviceptr end;
    bool freed = false;
    CUstream stream = nullptr;
    Frontier work;
  };

  CUdeviceptr try_allocate(Stream& on, std::size_t size, bool may_wait);
  CUdeviceptr find_room(Stream& on, std::size_t size, bool may_wait);
  bool map_steps(CUdeviceptr start, CUdeviceptr end);
  void take(CUdeviceptr start, CUdeviceptr end, Stream& on);
  [[nodiscard]] bool is_idle(CUdeviceptr step) const;
  void unmap_step(CUdeviceptr step);
  void forget_completed_frees();
  void free_addresses_if_empty();

  Driver& driver_;
  std::size_t max_size_;
  std::size_t span_;      // of its addresses
  CUdeviceptr base_ = 0;  // 0 while it has no memory
  std::set<CUdeviceptr> steps_;
  std::map<CUdeviceptr, Range> taken_;
  // The allocation that is being made. A trim that makes room for it leaves its steps.
  CUdeviceptr growing_start_ = 0;
  CUdeviceptr growing_end_ = 0;
  std::uint64_t used_ = 0;
};

}  // namespace vrampool::sim
