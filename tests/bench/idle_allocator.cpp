// A cuMemAlloc that only gives out addresses. The simulation's makes a file, which would hide what
// the counting costs.
#include <cuda.h>

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  static CUdeviceptr next = 0;
  *address = next += bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr /*address*/) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction /*f*/, unsigned /*gridDimX*/, unsigned /*gridDimY*/,
                        unsigned /*gridDimZ*/, unsigned /*blockDimX*/, unsigned /*blockDimY*/,
                        unsigned /*blockDimZ*/, unsigned /*sharedMemBytes*/, CUstream /*hStream*/,
                        void** /*kernelParams*/, void** /*extra*/) {
  return CUDA_SUCCESS;
}
