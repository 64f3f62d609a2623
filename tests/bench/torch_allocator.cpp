#include "tests/bench/torch_allocator.hpp"

#include <c10/cuda/CUDACachingAllocator.h>

namespace vrampool {

namespace installed = c10::cuda::CUDACachingAllocator;

TorchAllocator::TorchAllocator() { installed::init(c10::cuda::device_count()); }

void* TorchAllocator::allocate(size_t bytes, void* stream, int /*device*/) try {
  return installed::raw_alloc_with_stream(bytes, static_cast<cudaStream_t>(stream));
} catch (const c10::OutOfMemoryError&) {
  return nullptr;
}

void TorchAllocator::free(void* block) { installed::raw_delete(block); }

size_t TorchAllocator::peak_held() const {
  return installed::getDeviceStats(0).reserved_bytes[0].peak;
}

}  // namespace vrampool
