// Whichever allocator PyTorch has installed: its own, or vrampool's adapter.
#pragma once

#include <cstddef>

namespace vrampool {

class TorchAllocator {
 public:
  TorchAllocator();

  // Null when the GPU is full.
  void* allocate(size_t bytes, void* stream, int device = 0);
  void free(void* block);
  void end_step() {}
  size_t peak_held() const;
};

}  // namespace vrampool
