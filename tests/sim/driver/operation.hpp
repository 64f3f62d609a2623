// A piece of work: the memory that it uses, how long it takes, and what it does when its turn
// comes.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <vector>

#include "tests/sim/driver/address_space.hpp"

namespace vrampool::sim {

struct GraphBlock;

struct Operation {
  struct Use {
    CUdeviceptr address;
    std::size_t size;
    int gpu;  // the GPU that accesses it
    bool writes;
  };
  // Called until it returns true. Each run has a copy of its own, which may keep state. `start` is
  // when the work before it ended.
  using Step = std::function<bool(AddressSpace& space, TimePoint start)>;

  std::vector<Use> uses;
  Step step;
  Microseconds time{};
  // Something waits for it that is no query and no synchronise, so it cannot be put off.
  bool eager = false;
  // Its start tells the program that the work before it is complete.
  bool signals = false;
  // A graph's memory nodes.
  std::shared_ptr<GraphBlock> allocates;
  std::shared_ptr<GraphBlock> frees;

  // Refuses it unless every byte is mapped, allocated, and open to its GPU.
  void check(AddressSpace& space) const;
  [[nodiscard]] bool touches(CUdeviceptr start, std::size_t length) const;
};

// Bytes in the host's memory, or in mappings.
struct Place {
  CUdeviceptr address;
  int gpu = no_gpu;  // the GPU that accesses them, or no_gpu for ordinary host memory
};

inline Place on_host(const void* pointer) { return {reinterpret_cast<CUdeviceptr>(pointer)}; }

// Visits the bytes in pieces that are contiguous here.
void for_each_piece(AddressSpace& space, Place place, std::size_t size,
                    const std::function<void(std::span<std::byte>)>& visit);
void copy_bytes(AddressSpace& space, Place to, Place from, std::size_t size);

Operation copy_operation(Place to, Place from, std::size_t size);

}  // namespace vrampool::sim
