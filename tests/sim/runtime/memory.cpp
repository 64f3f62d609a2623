// The runtime's device memory, pinned host memory, copies and legacy IPC.
#include "tests/sim/runtime/runtime.hpp"

using namespace vrampool::sim;

namespace {

// cudaPointerAttributes of CUDA 12, whose callers have no room for the bytes that 13 reserves.
struct PointerAttributes {
  enum Type : int { unregistered, host, device, managed } type;
  int ordinal;
  const void* device_pointer;
  const void* host_pointer;
};

CUdeviceptr* as_address(void** pointer) { return reinterpret_cast<CUdeviceptr*>(pointer); }

}  // namespace

extern "C" {

CUresult cudaMalloc(void** pointer, std::size_t size) {
  *pointer = nullptr;
  return size == 0 ? CUDA_SUCCESS : with_context(DRIVER(cuMemAlloc), as_address(pointer), size);
}

CUresult cudaMallocPitch(void** pointer, std::size_t* pitch, std::size_t width,
                         std::size_t height) {
  *pointer = nullptr;
  *pitch = 0;
  if (width == 0 || height == 0) return CUDA_SUCCESS;
  return with_context(DRIVER(cuMemAllocPitch), as_address(pointer), pitch, width, height, 4U);
}

CUresult cudaMallocManaged(void** pointer, std::size_t size, unsigned flags) {
  return with_context(DRIVER(cuMemAllocManaged), as_address(pointer), size, flags);
}

CUresult cudaMallocAsync(void** pointer, std::size_t size, CUstream stream) {
  *pointer = nullptr;
  if (size == 0) return CUDA_SUCCESS;
  return with_context(DRIVER(cuMemAllocAsync), as_address(pointer), size, stream);
}

CUresult cudaFreeAsync(void* pointer, CUstream stream) {
  return with_context(DRIVER(cuMemFreeAsync), address_of(pointer), stream);
}

CUresult cudaFree(void* pointer) { return with_context(DRIVER(cuMemFree), address_of(pointer)); }

CUresult cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return with_context(DRIVER(cuMemGetInfo), free, total);
}

CUresult cudaHostRegister(void* pointer, std::size_t size, unsigned flags) {
  return with_context(DRIVER(cuMemHostRegister), pointer, size, flags);
}

CUresult cudaHostUnregister(void* pointer) {
  return with_context(DRIVER(cuMemHostUnregister), pointer);
}

CUresult cudaHostAlloc(void** pointer, std::size_t size, unsigned flags) {
  return with_context(DRIVER(cuMemHostAlloc), pointer, size, flags);
}

CUresult cudaMallocHost(void** pointer, std::size_t size) {
  return cudaHostAlloc(pointer, size, 0);
}

CUresult cudaFreeHost(void* pointer) { return with_context(DRIVER(cuMemFreeHost), pointer); }

CUresult cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  return with_driver([&] {
    const auto ask = [&](void* value, CUpointer_attribute attribute) {
      return DRIVER(cuPointerGetAttribute)(value, attribute, address_of(pointer));
    };
    CUmemorytype type{};
    int device = 0;
    CUresult result = ask(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    if (result == CUDA_SUCCESS) result = ask(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    int managed = 0;
    if (result == CUDA_SUCCESS) result = ask(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED);
    if (result != CUDA_SUCCESS) {
      *attributes = {PointerAttributes::unregistered, CU_DEVICE_INVALID, nullptr, pointer};
    } else if (managed != 0) {
      *attributes = {PointerAttributes::managed, device, pointer, pointer};
    } else if (type == CU_MEMORYTYPE_HOST) {
      *attributes = {PointerAttributes::host, device, pointer, pointer};
    } else {
      *attributes = {PointerAttributes::device, device, pointer, nullptr};
    }
    return result == CUDA_ERROR_INVALID_VALUE ? CUDA_SUCCESS : result;
  });
}

// The addresses tell the direction of a copy, so its stated kind is not needed.
CUresult cudaMemcpy(void* to, const void* from, std::size_t size, int /*kind*/) {
  return with_context(DRIVER(cuMemcpy), address_of(to), address_of(from), size);
}

CUresult cudaMemcpyAsync(void* to, const void* from, std::size_t size, int /*kind*/,
                         CUstream stream) {
  return with_context(DRIVER(cuMemcpyAsync), address_of(to), address_of(from), size, stream);
}

CUresult cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                             std::size_t size, CUstream stream) {
  return with_context([&] {
    CUcontext to_context = nullptr;
    CUcontext from_context = nullptr;
    CUresult result = primary_context(to_device, &to_context);
    if (result == CUDA_SUCCESS) result = primary_context(from_device, &from_context);
    if (result != CUDA_SUCCESS) return result;
    return DRIVER(cuMemcpyPeerAsync)(address_of(to), to_context, address_of(from), from_context,
                                     size, stream);
  });
}

CUresult cudaMemsetAsync(void* pointer, int value, std::size_t size, CUstream stream) {
  return with_context(DRIVER(cuMemsetD8Async), address_of(pointer),
                      static_cast<unsigned char>(value), size, stream);
}

CUresult cudaMemset(void* pointer, int value, std::size_t size) {
  return cudaMemsetAsync(pointer, value, size, CU_STREAM_LEGACY);
}

CUresult cudaIpcGetMemHandle(CUipcMemHandle* handle, void* pointer) {
  return with_context(DRIVER(cuIpcGetMemHandle), handle, address_of(pointer));
}

CUresult cudaIpcOpenMemHandle(void** pointer, CUipcMemHandle handle, unsigned flags) {
  return with_context(DRIVER(cuIpcOpenMemHandle), as_address(pointer), handle, flags);
}

CUresult cudaIpcCloseMemHandle(void* pointer) {
  return with_context(DRIVER(cuIpcCloseMemHandle), address_of(pointer));
}

}  // extern "C"
