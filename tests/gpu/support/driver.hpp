// The CUDA driver, opened at run time: the real one if VRAMPOOL_TEST_DRIVER=real, and otherwise
// the simulation. It shares no code with the product, so that it can judge the driver alone.
#pragma once

#include <cuda.h>

#include <memory>
#include <stdexcept>
#include <string>

// CUDA 13's cuda.h declares only a version that driver 535 lacks.
// NOLINTNEXTLINE(readability-identifier-naming, readability-redundant-declaration)
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*,
                                              CUgraph*, const CUgraphNode**, size_t*);

namespace vrampool::sim {
class Machine;
}

namespace vrampool::gpu {

// clang-format off
#define VRAMPOOL_DRIVER_CALLS(_) \
  _(cuInit) _(cuDriverGetVersion) _(cuGetErrorName) \
  _(cuDeviceGetCount) _(cuDeviceGetName) _(cuDeviceGetUuid) _(cuDeviceGetAttribute) \
  _(cuDeviceTotalMem) _(cuDeviceCanAccessPeer) \
  _(cuDevicePrimaryCtxRetain) _(cuDevicePrimaryCtxGetState) \
  _(cuCtxSetCurrent) _(cuCtxSynchronize) _(cuMemGetInfo) \
  _(cuMemGetAllocationGranularity) _(cuMemAddressReserve) _(cuMemAddressFree) \
  _(cuMemCreate) _(cuMemRelease) _(cuMemMap) _(cuMemUnmap) _(cuMemSetAccess) _(cuMemGetAccess) \
  _(cuMemExportToShareableHandle) _(cuMemImportFromShareableHandle) \
  _(cuMemRetainAllocationHandle) _(cuMemGetAllocationPropertiesFromHandle) _(cuIpcGetMemHandle) \
  _(cuMemcpyHtoD) _(cuMemcpyDtoH) _(cuMemsetD32Async) \
  _(cuEventCreate) _(cuEventDestroy) _(cuEventRecord) _(cuEventQuery) _(cuEventSynchronize) \
  _(cuStreamCreate) _(cuStreamDestroy) _(cuStreamSynchronize) _(cuStreamWaitEvent) \
  _(cuStreamBeginCapture) _(cuStreamEndCapture) _(cuStreamGetCaptureInfo_v2) \
  _(cuThreadExchangeStreamCaptureMode) \
  _(cuGraphInstantiate) _(cuGraphLaunch) _(cuGraphDestroy) _(cuGraphExecDestroy) \
  _(cuModuleLoadData) _(cuModuleGetFunction) _(cuLaunchKernel)
// clang-format on

struct Driver {
#define VRAMPOOL_DECLARE(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  VRAMPOOL_DRIVER_CALLS(VRAMPOOL_DECLARE)
#undef VRAMPOOL_DECLARE
};

bool simulated();

// Opens the library and runs cuInit at the first use. Throws if either fails.
const Driver& cu();

// A function of libcuda.so.1 or libnvidia-ml.so.1. Throws if it is missing.
void* find_function(const char* library, const char* name);

std::string name_of(CUresult result);

// Throws unless a call succeeds.
#define CHECK_CU(call) ::vrampool::gpu::check(call, #call)
void check(CUresult result, const char* call);

// A non-blocking stream with no owner to destroy it. It makes the device's context current too.
CUstream lasting_stream(int device = 0);

// On the simulation, makes a machine for this process and its children. Null on a real driver.
std::shared_ptr<sim::Machine> set_up_machine();

}  // namespace vrampool::gpu
