// Calls that exist only to say CUDA_ERROR_NOT_SUPPORTED. cuda.core, and so Numba, refuses a driver
// that lacks one, whether or not the program would call it, and so do older releases of PyTorch.
#include <cuda.h>

// The arguments are left out, as the C calling convention allows.
#define NOT_SIMULATED(symbol)                     \
  CUresult not_simulated_##symbol() asm(#symbol); \
  CUresult not_simulated_##symbol() { return CUDA_ERROR_NOT_SUPPORTED; }

NOT_SIMULATED(cuCtxFromGreenCtx)
NOT_SIMULATED(cuDevResourceGenerateDesc)
NOT_SIMULATED(cuGraphChildGraphNodeGetGraph)
NOT_SIMULATED(cuGraphExecUpdate_v2)
NOT_SIMULATED(cuGraphInstantiateWithParams)
NOT_SIMULATED(cuGraphNodeFindInClone)
NOT_SIMULATED(cuGraphNodeSetParams)
NOT_SIMULATED(cuGraphReleaseUserObject)
NOT_SIMULATED(cuGraphRetainUserObject)
NOT_SIMULATED(cuGraphicsUnmapResources)
NOT_SIMULATED(cuGraphicsUnregisterResource)
NOT_SIMULATED(cuGreenCtxCreate)
NOT_SIMULATED(cuGreenCtxDestroy)
NOT_SIMULATED(cuGreenCtxStreamCreate)
NOT_SIMULATED(cuLibraryGetKernel)
NOT_SIMULATED(cuLibraryLoadData)
NOT_SIMULATED(cuLibraryLoadFromFile)
NOT_SIMULATED(cuLibraryUnload)
NOT_SIMULATED(cuLinkDestroy)
NOT_SIMULATED(cuMemPoolImportFromShareableHandle)
NOT_SIMULATED(cuMemPoolImportPointer)
NOT_SIMULATED(cuMemPoolSetAccess)
NOT_SIMULATED(cuMipmappedArrayGetLevel)
NOT_SIMULATED(cuMulticastAddDevice)
NOT_SIMULATED(cuMulticastBindMem)
NOT_SIMULATED(cuMulticastCreate)
NOT_SIMULATED(cuStreamWriteValue32)
NOT_SIMULATED(cuSurfObjectCreate)
NOT_SIMULATED(cuSurfObjectDestroy)
NOT_SIMULATED(cuTexObjectCreate)
NOT_SIMULATED(cuTexObjectDestroy)
NOT_SIMULATED(cuUserObjectCreate)
NOT_SIMULATED(cuUserObjectRelease)
