// Stream-ordered memory: that of pools, and that of graphs.
#include <semaphore>

#include "tests/sim/selftest/fixture.hpp"

namespace vrampool::sim {
namespace {

class SimPools : public SimDriver {
 protected:
  void SetUp() override {
    SimDriver::SetUp();
    stream = new_stream();
    EXPECT_OK(cuDeviceGetDefaultMemPool(&pool, 0));
  }

  CUdeviceptr take(std::size_t size, CUstream on = nullptr) {
    CUdeviceptr start = 0;
    EXPECT_OK(cuMemAllocFromPoolAsync(&start, size, pool, on != nullptr ? on : stream));
    return start;
  }

  std::uint64_t attribute(CUmemPool_attribute which) {
    cuuint64_t value = 0;
    EXPECT_OK(cuMemPoolGetAttribute(pool, which, &value));
    return value;
  }

  void keep(cuuint64_t bytes) {
    EXPECT_OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes));
  }

  void use_new_pool(CUmemLocation location, std::size_t max_size = 0) {
    const CUmemPoolProps properties{
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location, .maxSize = max_size};
    EXPECT_OK(cuMemPoolCreate(&pool, &properties));
  }

  CUgraphExec captured(const std::function<void()>& body) {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    body();
    EXPECT_OK(cuStreamEndCapture(stream, &graph));
    EXPECT_OK(cuGraphInstantiate(&executable, graph, 0));
    return executable;
  }

  static std::uint64_t graph_bytes() {
    cuuint64_t value = 0;
    EXPECT_OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &value));
    return value;
  }

  CUstream stream = nullptr;
  CUmemoryPool pool = nullptr;
};

TEST_F(SimPools, APoolReservesInStepsAndItsBytesAreReal) {
  take(31 * mib);
  const CUdeviceptr across = take(2 * mib);
  EXPECT_EQ(attribute(CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 33 * mib);
  EXPECT_EQ(attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 64 * mib);
  EXPECT_EQ(machine.bytes_in_use(0), 64 * mib);
  std::vector<char> bytes(2 * mib);
  EXPECT_OK(cuMemsetD8Async(across, 5, bytes.size(), stream));
  EXPECT_OK(cuMemcpyDtoHAsync(bytes.data(), across, bytes.size(), stream));
  EXPECT_OK(cuMemFreeAsync(across, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(bytes, std::vector<char>(2 * mib, 5));
}

TEST_F(SimPools, AFreedBlockGoesOnlyToAStreamThatIsBehindTheFree) {
  const CUdeviceptr first = take(8 * mib);
  EXPECT_OK(cuMemFreeAsync(first, stream));
  CUstream other = new_stream();
  EXPECT_NE(take(mib, other), first);
  EXPECT_EQ(take(mib), first);
  EXPECT_OK(cuStreamWaitEvent(other, recorded_on(stream), 0));
  EXPECT_EQ(take(mib, other), first + mib);
}

TEST_F(SimPools, AFullPoolMakesOneStreamWaitForAnother) {
  use_new_pool({CU_MEM_LOCATION_TYPE_DEVICE, 0}, 32 * mib);
  CUdeviceptr start = take(32 * mib);
  EXPECT_EQ(cuMemAllocFromPoolAsync(&start, 1, pool, stream), CUDA_ERROR_OUT_OF_MEMORY);
  use_new_pool({CU_MEM_LOCATION_TYPE_DEVICE, 0}, 32 * mib);
  start = take(32 * mib);
  const StreamHold hold{stream};
  EXPECT_OK(cuMemFreeAsync(start, stream));
  CUstream other = new_stream();
  EXPECT_EQ(take(mib, other), start);
  EXPECT_EQ(cuStreamQuery(other), CUDA_ERROR_NOT_READY);
}

TEST_F(SimPools, EachKindOfSynchroniseGivesBackWhatIsOverTheThreshold) {
  keep(64 * mib);
  const std::function<CUresult()> synchronizes[] = {
      [&] { return cuStreamSynchronize(stream); },
      [&] { return cuEventSynchronize(recorded_on(stream)); }, [] { return cuCtxSynchronize(); }};
  for (const auto& synchronize : synchronizes) {
    EXPECT_OK(cuMemFreeAsync(take(128 * mib), stream));
    EXPECT_OK(cuStreamQuery(stream));
    EXPECT_EQ(machine.bytes_in_use(0), 128 * mib);
    EXPECT_OK(synchronize());
    EXPECT_EQ(machine.bytes_in_use(0), 64 * mib);
  }
}

TEST_F(SimPools, ATrimLeavesWhatWasNotSeenFreed) {
  keep(UINT64_MAX);
  EXPECT_OK(cuMemFreeAsync(take(128 * mib), stream));
  EXPECT_OK(cuMemPoolTrimTo(pool, 0));
  EXPECT_EQ(machine.bytes_in_use(0), 128 * mib);
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_OK(cuMemPoolTrimTo(pool, 33 * mib));
  EXPECT_EQ(machine.bytes_in_use(0), 64 * mib);
  EXPECT_OK(cuMemPoolTrimTo(pool, 0));
  EXPECT_EQ(machine.resources(), Resources{.streams = 1});
}

TEST_F(SimPools, APoolIsTrimmedBeforeAnotherAllocationFails) {
  keep(UINT64_MAX);
  EXPECT_OK(cuMemFreeAsync(take(3 * gib), stream));
  CUdeviceptr start = 0;
  EXPECT_OK(cuMemAlloc(&start, 2 * gib));
  EXPECT_EQ(attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
  EXPECT_EQ(cuMemAllocAsync(&start, 3 * gib, stream), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(machine.bytes_in_use(0), 2 * gib);
}

TEST_F(SimPools, AFreeMustBeBehindEveryUseAndBeforeNone) {
  const CUdeviceptr start = take(mib);
  EXPECT_REFUSED(queue_work(stream, start, mib + 1), "one living allocation");
  EXPECT_OK(queue_work(stream, start, mib));
  EXPECT_REFUSED(cuMemFreeAsync(start, new_stream()), "does not wait");
  EXPECT_REFUSED(cuMemFree(start), "work is pending");
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_OK(cuMemFree(start));
  EXPECT_REFUSED(queue_work(stream, start, mib), "one living allocation");
  EXPECT_REFUSED(cuMemFreeAsync(start, stream), "has been freed");
}

TEST_F(SimPools, AHostFunctionShowsThatTheUsesBeforeItAreOver) {
  const CUdeviceptr start = take(mib);
  static std::binary_semaphore called{0};
  EXPECT_OK(queue_work(stream, start, mib));
  EXPECT_OK(cuLaunchHostFunc(
      stream, [](void*) { called.release(); }, nullptr));
  called.acquire();
  EXPECT_OK(cuMemFreeAsync(start, new_stream()));
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(SimPools, PlainMemoryThatIsFreedInAStreamGoesAtASynchronise) {
  CUdeviceptr start = 0;
  EXPECT_OK(cuMemAlloc(&start, chunk));
  EXPECT_OK(cuMemFreeAsync(start, stream));
  EXPECT_REFUSED(cuMemFree(start), "has been freed");
  EXPECT_EQ(machine.bytes_in_use(0), chunk);
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(machine.bytes_in_use(0), 0);
}

TEST_F(SimPools, ADestroyedPoolKeepsItsMemoryUntilAllIsFreed) {
  auto* const original = pool;
  EXPECT_REFUSED(cuMemPoolDestroy(original), "default pool");
  use_new_pool({CU_MEM_LOCATION_TYPE_DEVICE, 0});
  EXPECT_REFUSED(cuDeviceSetMemPool(1, pool), "not of device 1");
  EXPECT_OK(cuDeviceSetMemPool(0, pool));
  CUdeviceptr start = 0;
  EXPECT_OK(cuMemAllocAsync(&start, mib, stream));
  EXPECT_EQ(attribute(CU_MEMPOOL_ATTR_USED_MEM_CURRENT), mib);
  EXPECT_OK(cuMemPoolDestroy(pool));
  EXPECT_REFUSED(cuMemPoolTrimTo(pool, 0), "destroyed");
  EXPECT_OK(cuDeviceGetMemPool(&pool, 0));
  EXPECT_EQ(pool, original);
  EXPECT_EQ(machine.bytes_in_use(0), 32 * mib);
  EXPECT_OK(cuMemFreeAsync(start, stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(machine.bytes_in_use(0), 0);
}

TEST_F(SimPools, AHostPoolTakesNothingOfAGpu) {
  use_new_pool({CU_MEM_LOCATION_TYPE_HOST_NUMA, 0});
  const CUdeviceptr start = take(mib);
  EXPECT_OK(cuStreamSynchronize(stream));
  *reinterpret_cast<char*>(start) = 1;
  EXPECT_EQ(machine.bytes_in_use(0), 0);
  EXPECT_EQ(machine.bytes_in_use(), 32 * mib);
}

TEST_F(SimPools, ThePerThreadSymbolsTakeTheNullStreamForTheThreadsOwn) {
  void* found = nullptr;
  EXPECT_OK(cuGetProcAddress("cuMemAllocAsync", &found, CUDA_VERSION,
                             CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, nullptr));
  ASSERT_NE(found, nullptr);
  stream = CU_STREAM_PER_THREAD;
  captured([&] {
    CUdeviceptr start = 0;
    EXPECT_OK(reinterpret_cast<decltype(&cuMemAllocAsync)>(found)(&start, mib, nullptr));
  });
  EXPECT_EQ(machine.bytes_in_use(0), 0);
}

TEST_F(SimPools, AGraphsMemoryIsReservedFromItsLaunchToATrim) {
  CUgraphExec graph = captured([&] {
    const CUdeviceptr start = take(40 * mib);
    EXPECT_OK(cuMemsetD8Async(start, 1, mib, stream));
    EXPECT_OK(cuMemFreeAsync(start, stream));
  });
  EXPECT_EQ(machine.bytes_in_use(0), 0);
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_OK(cuDeviceGraphMemTrim(0));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(graph_bytes(), 64 * mib);
  EXPECT_EQ(machine.bytes_in_use(0), 64 * mib);
  EXPECT_EQ(attribute(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
  EXPECT_OK(cuDeviceGraphMemTrim(0));
  EXPECT_EQ(machine.bytes_in_use(0), 0);
  machine.set_outside_bytes(0, 4 * gib - 32 * mib);
  EXPECT_EQ(cuGraphLaunch(graph, stream), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(graph_bytes(), 0);
}

TEST_F(SimPools, WhatAGraphDoesNotFreeLivesFromItsLaunchToAFree) {
  CUdeviceptr start = 0;
  CUgraphExec graph = captured([&] { start = take(mib); });
  EXPECT_REFUSED(queue_work(stream, start, mib), "before its graph's launch");
  EXPECT_OK(cuGraphLaunch(graph, stream));
  EXPECT_OK(queue_work(stream, start, mib));
  EXPECT_REFUSED(cuGraphLaunch(graph, stream), "has not been freed");
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_OK(cuDeviceGraphMemTrim(0));
  EXPECT_EQ(graph_bytes(), 32 * mib);
  EXPECT_OK(cuMemFree(start));
  EXPECT_OK(cuDeviceGraphMemTrim(0));
  EXPECT_EQ(graph_bytes(), 0);
}

}  // namespace
}  // namespace vrampool::sim
