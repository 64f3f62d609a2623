// Somebody else's preload. It finds the driver's cuMemAlloc as OTHER_PRELOAD says.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const bool by_handle = std::string_view{std::getenv("OTHER_PRELOAD")} == "handle";
  void* next = dlsym(by_handle ? dlopen("libcuda.so.1", RTLD_NOW) : RTLD_NEXT, "cuMemAlloc_v2");
  std::fprintf(stderr, "the other preload saw %zu bytes\n", bytes);
  return reinterpret_cast<decltype(&cuMemAlloc)>(next)(address, bytes);
}
