#include "future_driver.hpp"

#include <cstdio>

CUresult cuCallOfTheFuture(int argument) { return static_cast<CUresult>(argument); }

CUresult cuGetProcAddress(const char* /*name*/, void** function, int /*version*/,
                          cuuint64_t /*flags*/, CUdriverProcAddressQueryResult* status) {
  *function = reinterpret_cast<void*>(cuCallOfTheFuture);
  *status = CU_GET_PROC_ADDRESS_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned a, unsigned b, unsigned c, unsigned d,
                        unsigned e, unsigned f, unsigned g, CUstream stream, void** arguments,
                        void** extra) {
  std::printf("%p %u %u %u %u %u %u %u %p %p %p\n", static_cast<void*>(function), a, b, c, d, e, f,
              g, static_cast<void*>(stream), static_cast<void*>(arguments),
              static_cast<void*>(extra));
  return CUDA_ERROR_LAUNCH_FAILED;
}

CUresult cuTexRefSetMipmapLevelClamp(CUtexref /*texture*/, float least, float most) {
  std::printf("%g %g\n", least, most);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* /*address*/, CUipcMemHandle handle, unsigned flags) {
  std::printf("%s %u\n", handle.reserved, flags);
  return CUDA_SUCCESS;
}
