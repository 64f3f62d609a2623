// gpu_allocators TRACE...: vrampool beside the driver's own allocators. It needs a daemon.
#include <algorithm>
#include <filesystem>
#include <iostream>

#include "tests/bench/script.hpp"
#include "tests/gpu/support/memory.hpp"

namespace vrampool::gpu {
namespace {

// cudaMalloc can take a millisecond.
constexpr size_t most_events = 4000;

// What cudaMalloc and cudaFree call.
class PlainAllocator {
 public:
  void* allocate(size_t bytes, void* /*stream*/) {
    CUdeviceptr block = 0;
    CHECK_CU(allocate_(&block, bytes));
    return reinterpret_cast<void*>(block);
  }
  void free(void* block) { CHECK_CU(free_(reinterpret_cast<CUdeviceptr>(block))); }

 private:
  decltype(&cuMemAlloc) allocate_ = DRIVER_CALL(cuMemAlloc);
  decltype(&cuMemFree) free_ = DRIVER_CALL(cuMemFree);
};

// What cudaMallocAsync and cudaFreeAsync call, with a pool that keeps its memory, as PyTorch's
// does.
class AsyncAllocator {
 public:
  AsyncAllocator() {
    cuuint64_t keep = UINT64_MAX;
    CHECK_CU(DRIVER_CALL(cuDeviceGetDefaultMemPool)(&pool_, 0));
    CHECK_CU(DRIVER_CALL(cuMemPoolSetAttribute)(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep));
  }
  ~AsyncAllocator() {
    cu().cuCtxSynchronize();
    trim_(pool_, 0);
  }

  void* allocate(size_t bytes, void* /*stream*/) {
    CUdeviceptr block = 0;
    CHECK_CU(allocate_(&block, bytes, nullptr));
    return reinterpret_cast<void*>(block);
  }
  void free(void* block) { CHECK_CU(free_(reinterpret_cast<CUdeviceptr>(block), nullptr)); }

 private:
  decltype(&cuMemAllocAsync) allocate_ = DRIVER_CALL(cuMemAllocAsync);
  decltype(&cuMemFreeAsync) free_ = DRIVER_CALL(cuMemFreeAsync);
  decltype(&cuMemPoolTrimTo) trim_ = DRIVER_CALL(cuMemPoolTrimTo);
  CUmemoryPool pool_ = nullptr;
};

// Notes the least memory that the GPU had free.
template <class Allocator>
struct Watched {
  void* allocate(size_t bytes, void* stream) {
    void* block = allocator.allocate(bytes, stream);
    least_free = std::min(least_free, free_bytes());
    return block;
  }
  void free(void* block) { allocator.free(block); }

  Allocator& allocator;
  size_t least_free = SIZE_MAX;
};

template <class Allocator>
void measure(const char* name, Script& script) {
  const size_t before = free_bytes();
  Allocator allocator;
  const auto play = [&](auto& on) {
    return microseconds_of([&] {
             if (!script.play(on)) throw std::runtime_error{vrampool_last_error()};
           }) /
           static_cast<double>(script.size());
  };
  const double cold = play(allocator);
  const double warm = play(allocator);
  Watched<Allocator> watched{allocator};
  play(watched);
  std::cout << text("  {:<16}{:>12.3f}{:>12.3f}{:>14}\n", name, cold, warm,
                    Bytes{before}.beyond(Bytes{watched.least_free}));
}

void compare(const std::filesystem::path& path, bool has_pools) {
  auto trace = read_trace(path);
  if (!trace) throw std::runtime_error{trace.error().message};
  trace->events.resize(std::min(trace->events.size(), most_events));
  Script script{*trace, []() -> void* { return nullptr; }};
  std::cout << text("{}, {} calls on one stream\n  {:<16}{:>12}{:>12}{:>14}\n",
                    path.stem().native(), script.size(), "", "cold us", "warm us", "peak in use");
  measure<PlainAllocator>("cudaMalloc", script);
  if (has_pools) measure<AsyncAllocator>("cudaMallocAsync", script);
  const size_t before = free_bytes();
  measure<PoolAllocator>("vrampool", script);
  // The daemon releases the chunks in its own time.
  eventually([&] { return free_bytes() + 2 * mib >= before; });
}

}  // namespace
}  // namespace vrampool::gpu

int main(int argc, char** argv) try {
  using namespace vrampool::gpu;
  use_device();
  int has_pools = 0;
  cu().cuDeviceGetAttribute(&has_pools, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0);
  if (has_pools == 0) std::cout << "cudaMallocAsync is left out: this driver has no pools.\n";
  for (int i = 1; i < argc; ++i) compare(argv[i], has_pools != 0);
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
