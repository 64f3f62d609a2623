// The simulated CUDA runtime and cuBLAS: one library, preloaded in front of NVIDIA's.
//
// It is written in the driver's types, which the runtime shares bit for bit: streams, events,
// graphs, flags, attributes and every error code that the simulation returns. So it needs no
// header of the toolkit.
#pragma once

#include <cuda.h>

#include <atomic>
#include <string_view>

// The driver's call of that name. Like NVIDIA's runtime, this one does not link to the driver.
#define DRIVER(name)                                                            \
  ([] {                                                                         \
    static const auto call =                                                    \
        reinterpret_cast<decltype(&(name))>(vrampool::sim::entry_point(#name)); \
    return call;                                                                \
  }())

namespace vrampool::sim {

// From cuGetProcAddress. A suffix such as _v2 only chooses the signature at the caller.
void* entry_point(std::string_view name);

// One of the driver's kernels, loaded at its first launch.
class LazyKernel {
 public:
  explicit constexpr LazyKernel(const char* name) : name_(name) {}
  // Null if it cannot be loaded. The thread has a context.
  CUfunction get();

 private:
  const char* name_;
  std::atomic<CUfunction> function_ = nullptr;
};

// Keeps an error for cudaGetLastError, and returns it.
CUresult note(CUresult result);

// The device's primary context, which the runtime retains from its first use to a reset.
CUresult primary_context(int device, CUcontext* context);

CUresult ensure_driver();
// Also gives the thread a context, if it has none.
CUresult ensure_context();

// Forward a runtime call to the driver.
template <class Function, class... Arguments>
CUresult with_driver(Function function, Arguments... arguments) {
  const CUresult result = ensure_driver();
  return note(result != CUDA_SUCCESS ? result : function(arguments...));
}

template <class Function, class... Arguments>
CUresult with_context(Function function, Arguments... arguments) {
  const CUresult result = ensure_context();
  return note(result != CUDA_SUCCESS ? result : function(arguments...));
}

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace vrampool::sim
