// The memory of allocations that were captured into graphs.
//
// An allocation has its address and its bytes from its capture on. They take none of a GPU's
// capacity: a launch reserves as much apart, and that stays until a trim.
#pragma once

#include <cuda.h>

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "tests/sim/driver/frontier.hpp"
#include "tests/sim/machine/allocation.hpp"

namespace vrampool::sim {

struct GraphBlock {
  int gpu;
  std::size_t size;
  bool allocated = false;        // a launch has allocated it, and nothing has freed it
  bool freed_by_launch = false;  // AUTO_FREE_ON_LAUNCH
  Frontier work;                 // up to its latest free
};

struct GraphMemory {
  // Refuses an address at which no graph's allocation starts.
  const std::shared_ptr<GraphBlock>& block_from(CUdeviceptr start);

  std::map<CUdeviceptr, std::shared_ptr<GraphBlock>> blocks;
  std::array<std::vector<std::shared_ptr<Allocation>>, max_gpus> steps;  // by GPU
};

}  // namespace vrampool::sim
