// Times calls under the preload, each beside the bare call, and prints nanoseconds as JSON.
#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>
#include <vector>

namespace {

constexpr int rounds = 101;
constexpr size_t live_blocks = 1000;

void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "A call failed with error %d.\n", result);
  std::exit(1);
}

// Of this thread, since there may be more threads than cores.
template <class Work>
double cpu_ns(Work work) {
  timespec before{};
  timespec after{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &before);
  work();
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after);
  return static_cast<double>((after.tv_sec - before.tv_sec) * 1'000'000'000 + after.tv_nsec -
                             before.tv_nsec);
}

// The two take turns, and each has its median.
template <class Time>
void compare(const char* name, Time time) {
  std::array<std::array<double, rounds>, 2> times{};
  for (int round = 0; round < rounds; ++round) {
    for (const int side : {0, 1}) times[side][round] = time(side == 1);
  }
  for (auto& side : times) std::ranges::sort(side);
  std::printf("{\"name\": \"%s\", \"bare\": %.2f, \"ours\": %.2f}\n", name, times[0][rounds / 2],
              times[1][rounds / 2]);
}

// As a program with no preload would find it.
template <class Function>
Function* bare(Function* /*linked*/, const char* library, const char* symbol) {
  const auto look_up =
      reinterpret_cast<decltype(&dlsym)>(dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5"));
  return reinterpret_cast<Function*>(look_up(dlopen(library, RTLD_NOW), symbol));
}

template <class Function, class Call>
void time_calls(const char* name, Function* theirs, Function* ours, int count, Call call) {
  compare(name, [&](bool wrapped) {
    constexpr int calls = 2'000'000;
    std::vector<double> times(count);
    std::vector<std::thread> threads(count);
    for (int index = 0; index < count; ++index) {
      threads[index] =
          std::thread{[&time = times[index], function = wrapped ? ours : theirs, call] {
            time = cpu_ns([&] {
              for (int done = 0; done < calls; ++done) call(function);
            });
          }};
    }
    for (std::thread& thread : threads) thread.join();
    return std::ranges::max(times) / calls;
  });
}

void time_calls(const char* name, decltype(&cuDriverGetVersion) ours, int count) {
  time_calls(name, bare(ours, "libcuda.so.1", "cuDriverGetVersion"), ours, count, [](auto* call) {
    int version = 0;
    call(&version);
  });
}

// Five of its arguments are on the stack.
void time_launches(const char* name, int count) {
  time_calls(name, bare(cuLaunchKernel, "libbench_idle_allocator.so", "cuLaunchKernel"),
             cuLaunchKernel, count,
             [](auto* launch) { launch(nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr); });
}

void time_blocks(const char* name, bool of_free) {
  const auto bare_allocate = bare(cuMemAlloc, "libbench_idle_allocator.so", "cuMemAlloc_v2");
  const auto bare_free = bare(cuMemFree, "libbench_idle_allocator.so", "cuMemFree_v2");
  std::vector<CUdeviceptr> blocks(live_blocks);
  compare(name, [&](bool counted) {
    const auto allocate = counted ? cuMemAlloc : bare_allocate;
    const auto free = counted ? cuMemFree : bare_free;
    const double allocating = cpu_ns([&] {
      for (CUdeviceptr& block : blocks) check(allocate(&block, 2 << 20));
    });
    const double freeing = cpu_ns([&] {
      for (const CUdeviceptr block : blocks) check(free(block));
    });
    return (of_free ? freeing : allocating) / live_blocks;
  });
}

// These are the simulation's own, from a pool that keeps its memory.
void time_pool(const char* name) {
  CUmemoryPool pool = nullptr;
  cuuint64_t kept = UINT64_MAX;
  check(cuDeviceGetMemPool(&pool, 0));
  check(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept));
  const auto bare_allocate = bare(cuMemAllocAsync, "libcuda.so.1", "cuMemAllocAsync");
  std::vector<CUdeviceptr> blocks(32);
  compare(name, [&](bool counted) {
    const auto allocate = counted ? cuMemAllocAsync : bare_allocate;
    const double time = cpu_ns([&] {
      for (CUdeviceptr& block : blocks) check(allocate(&block, 1 << 20, nullptr));
    });
    for (const CUdeviceptr block : blocks) check(cuMemFreeAsync(block, nullptr));
    check(cuStreamSynchronize(nullptr));
    return time / static_cast<double>(blocks.size());
  });
}

}  // namespace

int main() {
  CUcontext context = nullptr;
  void* wrapper = nullptr;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  check(cuGetProcAddress("cuDriverGetVersion", &wrapper, CUDA_VERSION, 0, nullptr));

  time_calls("linked", cuDriverGetVersion, 1);
  time_calls("looked_up", reinterpret_cast<decltype(&cuDriverGetVersion)>(wrapper), 1);
  time_calls("threads", reinterpret_cast<decltype(&cuDriverGetVersion)>(wrapper), 8);
  time_launches("gated", 1);
  time_launches("gated_threads", 8);
  time_blocks("allocation", /*of_free=*/false);
  time_blocks("free", /*of_free=*/true);
  time_pool("pool");
}
