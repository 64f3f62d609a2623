// Asks PyTorch's allocator for a block without letting it grow. It has no call for that, but it
// runs its callbacks between a miss and a growth, and one of those can throw.
#pragma once

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include "forwarder.hpp"

namespace vrampool::adapter {

class CacheOnly final : public c10::FreeMemoryCallback {
 public:
  static void install() {
    c10::FreeCudaMemoryCallbacksRegistry()->Register(
        "vrampool", [] { return std::unique_ptr<c10::FreeMemoryCallback>{new CacheOnly}; });
  }

  // Null if no free block fits.
  static void* allocate(caching::CUDAAllocator& native, size_t bytes, cudaStream_t stream) try {
    is_asking = true;
    const auto done = c10::make_scope_exit([] { is_asking = false; });
    return native.raw_alloc_with_stream(bytes, stream);
  } catch (const Miss&) {
    return nullptr;
  }

  // It takes back the blocks that other streams are done with only in a malloc outside any private
  // pool, and those all go to the heap.
  static void collect_recorded_blocks(caching::CUDAAllocator& native, DeviceIndex device) {
    const c10::cuda::CUDAGuard guard{device};
    native.raw_delete(allocate(native, 1, nullptr));
  }

  bool Execute() override {
    if (is_asking) throw Miss{};
    return false;
  }

 private:
  struct Miss : std::exception {};

  static inline thread_local bool is_asking = false;
};

}  // namespace vrampool::adapter
