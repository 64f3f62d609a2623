// The memory that belongs to a context, and the ends of contexts.
#include <nvml.h>

#include "tests/sim/selftest/fixture.hpp"

extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);

namespace vrampool::sim {
namespace {

// 16 MiB for each of its depth.
CUDA_ARRAY3D_DESCRIPTOR texels(std::size_t depth, unsigned flags = 0) {
  return {1024, 1024, depth, CU_AD_FORMAT_FLOAT, 4, flags};
}

class SimContexts : public SimDriver {
 protected:
  // 20 MiB that go with the current context, and 34 MiB that do not.
  void allocate_each_kind() {
    CUdeviceptr pitched = 0;
    std::size_t pitch = 0;
    CUarray array = nullptr;
    const auto shape = texels(0);
    EXPECT_OK(cuMemAlloc(&linear, chunk));
    EXPECT_OK(cuMemAllocPitch(&pitched, &pitch, 1024, 2048, 4));
    EXPECT_OK(cuMemAllocManaged(&managed, chunk, CU_MEM_ATTACH_GLOBAL));
    EXPECT_OK(cuArray3DCreate(&array, &shape));
    EXPECT_OK(cuMemAllocHost(&pinned, 64));
    EXPECT_OK(cuMemAllocAsync(&pooled, mib, nullptr));
    create();
    EXPECT_EQ(machine.bytes_in_use(0), 54 * mib);
  }

  void expect_only_its_own_is_gone() {
    EXPECT_EQ(machine.bytes_in_use(0), 34 * mib);
    use_device(0);
    EXPECT_REFUSED(cuMemFree(linear), "nothing is mapped");
    EXPECT_REFUSED(cuMemFree(managed), "nothing is mapped");
    EXPECT_REFUSED(cuMemFreeHost(pinned), "not from cuMemHostAlloc");
    EXPECT_OK(cuMemFreeAsync(pooled, nullptr));
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_EQ(machine.bytes_in_use(0), chunk);
  }

  CUdeviceptr linear = 0;
  CUdeviceptr managed = 0;
  CUdeviceptr pooled = 0;
  void* pinned = nullptr;
};

TEST_F(SimContexts, APitchedAllocationTakesItsPaddedRows) {
  CUdeviceptr start = 0;
  std::size_t pitch = 0;
  EXPECT_OK(cuMemAllocPitch(&start, &pitch, 513, 4096, 4));
  EXPECT_EQ(pitch, 1024);
  EXPECT_EQ(machine.bytes_in_use(0), 4 * mib);
  EXPECT_OK(cuMemFree(start));
  EXPECT_EQ(machine.bytes_in_use(0), 0);
  EXPECT_REFUSED(cuMemAllocPitch(&start, &pitch, 512, 1, 1), "4, 8 or 16");
  EXPECT_EQ(cuMemAllocPitch(&start, &pitch, 4 * gib, 4 * gib, 4), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(SimContexts, ManagedMemoryIsOpenToTheHostAndTakesNoCapacity) {
  EXPECT_OK(cuMemAllocManaged(&managed, 8 * gib, CU_MEM_ATTACH_GLOBAL));
  EXPECT_EQ(machine.bytes_in_use(), 0);
  use_device(2);
  EXPECT_OK(launch("write_pattern", 1, nullptr, managed, 7U));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(*reinterpret_cast<unsigned*>(managed), 7);
  EXPECT_OK(cuMemFree(managed));
  EXPECT_EQ(machine.resources(), Resources{});
  EXPECT_REFUSED(cuMemAllocManaged(&managed, mib, 0), "flags must be");
}

TEST_F(SimContexts, AnArrayTakesCapacityThatNvmlSees) {
  CUarray array = nullptr;
  const CUDA_ARRAY_DESCRIPTOR shape{2048, 2048, CU_AD_FORMAT_HALF, 2};
  EXPECT_OK(cuArrayCreate(&array, &shape));
  nvmlDevice_t device = nullptr;
  nvmlMemory_t memory{};
  ASSERT_EQ(nvmlInit(), NVML_SUCCESS);
  ASSERT_EQ(nvmlDeviceGetHandleByIndex(0, &device), NVML_SUCCESS);
  ASSERT_EQ(nvmlDeviceGetMemoryInfo(device, &memory), NVML_SUCCESS);
  EXPECT_EQ(memory.used, 16 * mib);
  EXPECT_OK(cuArrayDestroy(array));
  EXPECT_EQ(machine.bytes_in_use(0), 0);
  EXPECT_REFUSED(cuArrayDestroy(array), "destroyed");
}

TEST_F(SimContexts, AnArrayThatTheProgramMapsItselfTakesNothing) {
  CUarray array = nullptr;
  for (const unsigned flags : {CUDA_ARRAY3D_SPARSE, CUDA_ARRAY3D_DEFERRED_MAPPING}) {
    const auto shape = texels(512, flags);
    EXPECT_OK(cuArray3DCreate(&array, &shape));
  }
  EXPECT_EQ(machine.bytes_in_use(0), 0);
  const auto too_large = texels(512);
  EXPECT_EQ(cuArray3DCreate(&array, &too_large), CUDA_ERROR_OUT_OF_MEMORY);
  const auto cubemap = texels(5, CUDA_ARRAY3D_CUBEMAP);
  EXPECT_REFUSED(cuArray3DCreate(&array, &cubemap), "six square faces");
}

TEST_F(SimContexts, MipmapLevelsHalveDepthButNotLayers) {
  for (const auto& [flags, size] : {std::pair{0, 72 * mib}, {CUDA_ARRAY3D_LAYERED, 80 * mib}}) {
    CUmipmappedArray array = nullptr;
    const auto shape = texels(4, flags);
    EXPECT_OK(cuMipmappedArrayCreate(&array, &shape, 2));
    EXPECT_EQ(machine.bytes_in_use(0), size);
    EXPECT_OK(cuMipmappedArrayDestroy(array));
  }
}

TEST_F(SimContexts, TheLastReleaseFreesTheContextsMemory) {
  allocate_each_kind();
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  expect_only_its_own_is_gone();
}

TEST_F(SimContexts, AResetFreesTheContextsMemory) {
  allocate_each_kind();
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_REFUSED(cuCtxSynchronize(), "released");
  expect_only_its_own_is_gone();
}

TEST_F(SimContexts, AResetLeavesTheRetains) {
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  EXPECT_REFUSED(cuDevicePrimaryCtxRelease(0), "more releases");
}

TEST_F(SimContexts, DestroyingFreesTheContextsMemory) {
  CUcontext context = nullptr;
  EXPECT_OK(cuCtxCreate(&context, nullptr, 0, 0));
  allocate_each_kind();
  EXPECT_OK(cuCtxDestroy(context));
  expect_only_its_own_is_gone();
}

TEST_F(SimContexts, DestroyingPopsTheContextAndLeavesTheOthersOfItsGpu) {
  CUcontext primary = nullptr;
  CUcontext context = nullptr;
  EXPECT_OK(cuCtxGetCurrent(&primary));
  EXPECT_OK(cuMemAlloc(&linear, chunk));
  EXPECT_OK(cuCtxCreate_v2(&context, 0, 0));
  EXPECT_OK(cuCtxDestroy(context));
  EXPECT_REFUSED(cuCtxPushCurrent(context), "not a context");
  EXPECT_OK(cuCtxGetCurrent(&context));
  EXPECT_EQ(context, primary);
  EXPECT_OK(cuMemFree(linear));
  EXPECT_REFUSED(cuCtxDestroy(primary), "primary context");
}

}  // namespace
}  // namespace vrampool::sim
