// The simulated runtime's memory calls, and what third-party libraries need to find.
#include <dlfcn.h>

#include "tests/sim/selftest/fixture.hpp"

extern "C" {
CUresult cudaSetDevice(int device);
CUresult cudaGetDevice(int* device);
CUresult cudaDeviceReset();
CUresult cudaDeviceSynchronize();
CUresult cudaMallocPitch(void** pointer, std::size_t* pitch, std::size_t width, std::size_t height);
CUresult cudaMallocManaged(void** pointer, std::size_t size, unsigned flags);
CUresult cudaMallocAsync(void** pointer, std::size_t size, CUstream stream);
CUresult cudaFreeAsync(void* pointer, CUstream stream);
CUresult cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                 CUdriverProcAddressQueryResult* status);
}

namespace vrampool::sim {
namespace {

using SimRuntime = SimDriver;

// One test, since the runtime keeps its contexts for the life of the process.
TEST_F(SimRuntime, AResetFreesWhatTheContextHadAndTheNextCallStartsAnother) {
  void* pointer = nullptr;
  void* pooled = nullptr;
  std::size_t pitch = 0;
  EXPECT_OK(cudaSetDevice(1));
  EXPECT_OK(cudaMallocPitch(&pointer, &pitch, 1000, 2048));
  EXPECT_OK(cudaMallocManaged(&pointer, mib, CU_MEM_ATTACH_GLOBAL));
  EXPECT_OK(cudaMallocAsync(&pooled, mib, nullptr));
  EXPECT_EQ(machine.bytes_in_use(1), 34 * mib);

  EXPECT_OK(cudaDeviceReset());
  EXPECT_EQ(machine.bytes_in_use(1), 32 * mib);
  int device = 0;
  EXPECT_OK(cudaGetDevice(&device));
  EXPECT_EQ(device, 1);
  EXPECT_OK(cudaFreeAsync(pooled, nullptr));
  EXPECT_OK(cudaDeviceSynchronize());
  EXPECT_EQ(machine.bytes_in_use(1), 0);

  EXPECT_OK(cudaGetDriverEntryPoint("cuMemAlloc", &pointer, 0, nullptr));
  EXPECT_EQ(pointer, reinterpret_cast<void*>(&cuMemAlloc));
}

TEST(SimRuntimeSoname, OnceItIsLoadedOpeningNvidiasRuntimeGivesTheSimulatedOne) {
  ASSERT_NE(dlopen((library_folder() / "libvrampool-sim-cudart.so").c_str(), RTLD_NOW), nullptr);
  EXPECT_EQ(dlsym(dlopen("libcudart.so.13", RTLD_NOW), "cudaDeviceReset"),
            reinterpret_cast<void*>(&cudaDeviceReset));
}

TEST_F(SimRuntime, ACallThatIsNotSimulatedSaysSoAndIsNoViolation) {
  CUlibrary library = nullptr;
  EXPECT_EQ(cuLibraryLoadData(&library, "", nullptr, nullptr, 0, nullptr, nullptr, 0),
            CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace
}  // namespace vrampool::sim
