// What the counter asks of the driver. None of these calls passes the preload.
#pragma once

#include "device/cuda_driver.hpp"

#define VRAMPOOL_COUNTER_CALLS(X) \
  X(cuCtxGetCurrent)              \
  X(cuCtxGetDevice)               \
  X(cuDeviceGetDefaultMemPool)    \
  X(cuDeviceGetGraphMemAttribute) \
  X(cuDeviceGetMemPool)           \
  X(cuMemPoolGetAttribute)        \
  X(cuMemPoolTrimTo)              \
  X(cuStreamGetCtx)

namespace vrampool::counter {

struct Queries : CudaDriver {
  VRAMPOOL_COUNTER_CALLS(VRAMPOOL_DECLARE_CALL)

  static Result<Queries> open();
};

}  // namespace vrampool::counter
