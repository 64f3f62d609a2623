// The runtime's errors, devices and contexts.
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <utility>

#include "tests/sim/machine/shared_state.hpp"
#include "tests/sim/runtime/runtime.hpp"

using namespace vrampool::sim;

namespace {

thread_local CUresult last_error = CUDA_SUCCESS;

// By device. Threads that race retain a context twice, which does no harm: only a reset ends it.
std::array<std::atomic<CUcontext>, max_gpus> retained;
// Those that cudaDeviceReset has ended. Threads still have them current.
std::array<std::atomic<CUcontext>, max_gpus> ended;
std::atomic<bool> any_ended;

// cudaDeviceProp, whose layout is fixed for libcudart.so.13. That of 12 begins alike.
struct DeviceProperties {
  std::array<char, 256> name;
  CUuuid uuid;
  std::array<char, 16> luid;
  std::size_t total_memory;
  std::array<char, 712> rest;
};
static_assert(sizeof(DeviceProperties) == 1008);
constexpr std::size_t size_in_12 = 1032;

// Where it keeps each attribute. Some fields are wider, which on little-endian zeros is the same.
struct Property {
  std::size_t offset;
  std::size_t offset_in_12;
  CUdevice_attribute attribute;
};
constexpr Property property_offsets[] = {
    {296, 296, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK},
    {304, 304, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK},
    {308, 308, CU_DEVICE_ATTRIBUTE_WARP_SIZE},
    {320, 320, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK},
    {324, 324, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X},
    {328, 328, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y},
    {332, 332, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z},
    {336, 336, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X},
    {340, 340, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y},
    {344, 344, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z},
    {360, 360, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
    {364, 364, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
    {384, 388, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
    {568, 584, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID},
    {588, 604, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING},
    {596, 616, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
    {604, 624, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
    {608, 628, CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED},
    {624, 640, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR},
    {632, 648, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR},
    {672, 696, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    {688, 712, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR},
};

CUresult fill_properties(DeviceProperties* properties, int device, bool of_12) {
  std::memset(properties, 0, of_12 ? size_in_12 : sizeof *properties);
  CUresult result =
      DRIVER(cuDeviceGetName)(properties->name.data(), sizeof properties->name, device);
  if (result == CUDA_SUCCESS) result = DRIVER(cuDeviceGetUuid)(&properties->uuid, device);
  if (result == CUDA_SUCCESS) result = DRIVER(cuDeviceTotalMem)(&properties->total_memory, device);
  for (const auto& [offset, offset_in_12, attribute] : property_offsets) {
    int value = 0;
    if (result == CUDA_SUCCESS) result = DRIVER(cuDeviceGetAttribute)(&value, attribute, device);
    std::memcpy(reinterpret_cast<char*>(properties) + (of_12 ? offset_in_12 : offset), &value,
                sizeof value);
  }
  return result;
}

CUresult set_device(int device) {
  CUcontext context = nullptr;
  const CUresult result = primary_context(device, &context);
  return result != CUDA_SUCCESS ? result : DRIVER(cuCtxSetCurrent)(context);
}

// The device whose primary context this is, if it has ever been reset. Otherwise no_gpu.
int ended_device(CUcontext context) {
  for (int device = 0; any_ended && context != nullptr && device < max_gpus; ++device) {
    if (ended[device] == context) return device;
  }
  return no_gpu;
}

CUresult current_device(int* device) {
  CUcontext current = nullptr;
  if (any_ended && DRIVER(cuCtxGetCurrent)(&current) == CUDA_SUCCESS) {
    *device = ended_device(current);
    if (*device != no_gpu) return CUDA_SUCCESS;
  }
  *device = 0;
  const CUresult result = DRIVER(cuCtxGetDevice_v2)(device, nullptr);
  return result == CUDA_ERROR_INVALID_CONTEXT ? CUDA_SUCCESS : result;
}

CUresult reset_device() {
  int device = 0;
  CUresult result = current_device(&device);
  if (result == CUDA_SUCCESS) result = DRIVER(cuDevicePrimaryCtxReset)(device);
  if (result != CUDA_SUCCESS) return result;
  auto* const context = retained[device].exchange(nullptr);
  if (context == nullptr) return CUDA_SUCCESS;
  ended[device] = context;
  any_ended = true;
  return DRIVER(cuDevicePrimaryCtxRelease)(device);
}

const char* error_text(CUresult (*look_up)(CUresult, const char**), CUresult error) {
  const char* text = nullptr;
  return look_up(error, &text) == CUDA_SUCCESS ? text : "unrecognized error code";
}

}  // namespace

namespace vrampool::sim {

CUresult note(CUresult result) {
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) last_error = result;
  return result;
}

CUresult ensure_driver() {
  static const CUresult result = DRIVER(cuInit)(0);
  return result;
}

CUresult primary_context(int device, CUcontext* context) {
  if (device < 0 || device >= max_gpus) return CUDA_ERROR_INVALID_DEVICE;
  *context = retained[device];
  if (*context != nullptr) return CUDA_SUCCESS;
  const CUresult result = DRIVER(cuDevicePrimaryCtxRetain)(context, device);
  if (result == CUDA_SUCCESS) retained[device] = *context;
  return result;
}

CUresult ensure_context() {
  CUcontext current = nullptr;
  CUresult result = ensure_driver();
  if (result == CUDA_SUCCESS) result = DRIVER(cuCtxGetCurrent)(&current);
  if (result != CUDA_SUCCESS) return result;
  if (current == nullptr) return set_device(0);
  const int device = ended_device(current);
  return device == no_gpu ? CUDA_SUCCESS : primary_context(device, &current);
}

}  // namespace vrampool::sim

extern "C" {

CUresult cudaGetLastError() { return std::exchange(last_error, CUDA_SUCCESS); }

CUresult cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(CUresult error) { return error_text(DRIVER(cuGetErrorName), error); }

const char* cudaGetErrorString(CUresult error) {
  return error_text(DRIVER(cuGetErrorString), error);
}

CUresult cudaDriverGetVersion(int* version) { return note(DRIVER(cuDriverGetVersion)(version)); }

CUresult cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

CUresult cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                          unsigned long long flags,
                                          CUdriverProcAddressQueryResult* status) {
  return with_driver(DRIVER(cuGetProcAddress), name, function, static_cast<int>(version), flags,
                     status);
}

CUresult cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                 CUdriverProcAddressQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(name, function, driver_version, flags, status);
}

CUresult cudaGetDeviceCount(int* count) {
  *count = 0;
  return with_driver(DRIVER(cuDeviceGetCount), count);
}

CUresult cudaSetDevice(int device) { return with_driver(set_device, device); }

CUresult cudaGetDevice(int* device) { return with_driver(current_device, device); }

CUresult cudaDeviceReset() { return with_driver(reset_device); }

CUresult cudaGetDeviceProperties(DeviceProperties* properties, int device) {
  return with_driver(fill_properties, properties, device, false);
}

CUresult cudaGetDeviceProperties_v2(DeviceProperties* properties, int device) {
  return with_driver(fill_properties, properties, device, true);
}

CUresult cudaDeviceGetAttribute(int* value, CUdevice_attribute attribute, int device) {
  return with_driver(DRIVER(cuDeviceGetAttribute), value, attribute, device);
}

CUresult cudaDeviceGetPCIBusId(char* text, int length, int device) {
  int bus = 0;
  const CUresult result = cudaDeviceGetAttribute(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
  std::snprintf(text, length, "0000:%02X:00.0", bus);
  return result;
}

CUresult cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = -5;
  return CUDA_SUCCESS;
}

CUresult cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return with_driver(DRIVER(cuDeviceCanAccessPeer), can, device, peer);
}

CUresult cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return with_context([&] {
    CUcontext context = nullptr;
    const CUresult result = primary_context(peer, &context);
    return result != CUDA_SUCCESS ? result : DRIVER(cuCtxEnablePeerAccess)(context, flags);
  });
}

CUresult cudaDeviceSynchronize() { return with_context(DRIVER(cuCtxSynchronize_v2), nullptr); }

}  // extern "C"
