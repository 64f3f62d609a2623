#pragma once

#include <c10/core/Device.h>
#include <vrampool/internal.h>

#include <optional>

#include "errors.hpp"

namespace vrampool::adapter {

struct Block {
  void* address;
  size_t bytes;
  c10::DeviceIndex device;
  // PyTorch's allocator has placed it, in a graph's pool or a MemPool. Else the heap has.
  bool in_private_pool = false;
};

// Only a block of PyTorch's: not another library's, and not a private pool's segment.
inline std::optional<Block> find_in_heap(vrampool_client* client, void* address) {
  vrampool_internal_block found{};
  if (client != nullptr) require(vrampool_internal_find(client, address, &found));
  if (found.marked == 0) return std::nullopt;
  return Block{address, found.bytes, static_cast<c10::DeviceIndex>(found.device)};
}

}  // namespace vrampool::adapter
