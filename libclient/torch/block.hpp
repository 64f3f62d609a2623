#pragma once

#include <c10/core/Device.h>
#include <vrampool/vrampool.h>

#include <optional>

namespace vrampool::adapter {

struct Block {
  void* address;
  size_t bytes;
  c10::DeviceIndex device;
  // PyTorch's allocator has placed it, in a graph's pool or a MemPool. Else the heap has.
  bool in_private_pool = false;
};

inline std::optional<Block> find_in_heap(vrampool_client* client, void* address) {
  int device = 0;
  size_t bytes = 0;
  if (vrampool_find_block(client, address, &device, &bytes) != VRAMPOOL_OK) return std::nullopt;
  return Block{address, bytes, static_cast<c10::DeviceIndex>(device)};
}

}  // namespace vrampool::adapter
