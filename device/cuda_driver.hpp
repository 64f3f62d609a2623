// libcuda.so.1, opened at run time so that one binary runs with or without a GPU.
#pragma once

#include <cuda.h>

#include <string_view>

#include "device/backend.hpp"

// The name in CUDA 13's cuda.h stands for a later version, which came with driver 545.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*,
                                              CUgraph*, const CUgraphNode**, size_t*);

// cuda.h maps some of these names to versioned symbols, here and where they are called alike.
#define VRAMPOOL_DRIVER_CALLS(X)    \
  X(cuCtxPopCurrent)                \
  X(cuCtxPushCurrent)               \
  X(cuCtxSynchronize)               \
  X(cuDeviceCanAccessPeer)          \
  X(cuDeviceGet)                    \
  X(cuDeviceGetAttribute)           \
  X(cuDeviceGetCount)               \
  X(cuDeviceGetName)                \
  X(cuDeviceGetUuid)                \
  X(cuDevicePrimaryCtxGetState)     \
  X(cuDevicePrimaryCtxRelease)      \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuDeviceTotalMem)               \
  X(cuEventCreate)                  \
  X(cuEventDestroy)                 \
  X(cuEventQuery)                   \
  X(cuEventRecord)                  \
  X(cuGetErrorName)                 \
  X(cuInit)                         \
  X(cuMemAddressFree)               \
  X(cuMemAddressReserve)            \
  X(cuMemCreate)                    \
  X(cuMemExportToShareableHandle)   \
  X(cuMemGetAllocationGranularity)  \
  X(cuMemImportFromShareableHandle) \
  X(cuMemMap)                       \
  X(cuMemRelease)                   \
  X(cuMemSetAccess)                 \
  X(cuMemUnmap)                     \
  X(cuMemcpyDtoD)                   \
  X(cuMemcpyDtoH)                   \
  X(cuMemcpyHtoD)                   \
  X(cuStreamCreate)                 \
  X(cuStreamDestroy)                \
  X(cuStreamGetCaptureInfo_v2)      \
  X(cuStreamGetFlags)               \
  X(cuStreamIsCapturing)            \
  X(cuStreamSynchronize)            \
  X(cuThreadExchangeStreamCaptureMode)

// Null with a driver before 555.
#define VRAMPOOL_NEWER_DRIVER_CALLS(X) X(cuCtxRecordEvent)

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration
#define VRAMPOOL_DECLARE_CALL(name) decltype(&::name) name = nullptr;
// In another macro, whose argument cuda.h has given its version by then.
#define VRAMPOOL_SYMBOL(name) #name
// In a function that fills in a `driver`, and returns a Result.
#define VRAMPOOL_REQUIRE(name) TRY(driver.require(driver.name, VRAMPOOL_SYMBOL(name)));

namespace vrampool {

// The oldest driver that has every call above, and the version of CUDA that it came with.
constexpr int oldest_driver = 535;
constexpr int oldest_cuda = 12020;

struct CudaDriver {
  VRAMPOOL_DRIVER_CALLS(VRAMPOOL_DECLARE_CALL)
  VRAMPOOL_NEWER_DRIVER_CALLS(VRAMPOOL_DECLARE_CALL)
  void* library = nullptr;
  Calls calls = Calls::own;

  // Loads and initialises the driver. It is never unloaded.
  static Result<CudaDriver> open(Calls calls = Calls::own);

  // Null if there is none.
  void* find(const char* symbol) const;
  template <class Function>
  Result<> require(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(find(symbol));
    if (function != nullptr) return {};
    return error(Status::driver, "The NVIDIA driver lacks {}. Install version {} or later.", symbol,
                 oldest_driver);
  }

  // Only out-of-memory gets a status of its own: which code any other fault gives is undocumented.
  Result<> check(CUresult code, std::string_view call) const;
};

// While it lives, this thread's calls break no graph capture, its own or another thread's.
class RelaxedCapture {
 public:
  // A driver may refuse this to a thread with no context, and it is then false.
  explicit RelaxedCapture(const CudaDriver& driver)
      : cu_(driver), entered_(cu_.cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS) {}
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (entered_) cu_.cuThreadExchangeStreamCaptureMode(&mode_);
  }
  explicit operator bool() const { return entered_; }

 private:
  const CudaDriver& cu_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool entered_;
};

}  // namespace vrampool
