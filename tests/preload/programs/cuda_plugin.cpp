// A library that brings the driver with it, and allocates while it is being loaded.
#include <cuda.h>
#include <dlfcn.h>

#include <thread>

extern "C" {

CUresult plugin_result = [] {
  CUcontext context = nullptr;
  CUdeviceptr address = 0;
  CUresult result = cuInit(0);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  // This thread has the loader's lock, so the other must not need it. A sanitizer's would.
  int count = 0;
  std::thread{cuDeviceGetCount, &count}.join();
#endif
  if (result == CUDA_SUCCESS) result = cuDevicePrimaryCtxRetain(&context, 0);
  if (result == CUDA_SUCCESS) result = cuCtxSetCurrent(context);
  return result == CUDA_SUCCESS ? cuMemAlloc(&address, 32 << 20) : result;
}();

// As cuDNN does with functions of its own, which no other library's scope has.
void cuPluginsOwn() {}
bool plugin_finds_its_own() {
  return dlsym(RTLD_DEFAULT, "cuPluginsOwn") == reinterpret_cast<void*>(cuPluginsOwn);
}
bool plugin_finds_the_driver_next() { return dlsym(RTLD_NEXT, "vrampool_sim_reset") != nullptr; }
}
