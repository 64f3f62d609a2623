// Driver calls that do nothing but give out addresses. The simulation's own work would hide what
// the counting and the gate cost.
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
