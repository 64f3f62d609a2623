// A PyTorch extension that knows nothing of vrampool, and calls whichever allocator is installed.
#include <c10/cuda/CUDACachingAllocator.h>

namespace caching = c10::cuda::CUDACachingAllocator;

extern "C" {

C10_EXPORT void* allocate(size_t bytes, cudaStream_t stream) {
  return caching::raw_alloc_with_stream(bytes, stream);
}

C10_EXPORT void release(void* block) { caching::raw_delete(block); }

C10_EXPORT void* base_of(void* block) { return caching::getBaseAllocation(block, nullptr); }

// For a CUDAPluggableAllocator.
C10_EXPORT void* own_malloc(size_t bytes, int /*device*/, cudaStream_t /*stream*/) {
  void* block = nullptr;
  C10_CUDA_CHECK(cudaMalloc(&block, bytes));
  return block;
}

C10_EXPORT void own_free(void* block, size_t /*bytes*/, int /*device*/, cudaStream_t /*stream*/) {
  C10_CUDA_CHECK(cudaFree(block));
}

C10_EXPORT size_t count_expandable_segments() {
  return caching::getExpandableSegmentSizes(0).size();
}

C10_EXPORT size_t largest_workspace() {
  size_t largest = 0;
  caching::cacheInfo(0, &largest);
  return largest;
}
}
