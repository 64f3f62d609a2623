// cuInit, and the questions about devices.
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

namespace {

// Those that a device cgroup leaves to this process. CUDA numbers them from 0.
std::vector<int> reachable_gpus(const Hardware& hardware) {
  const char* list = std::getenv("VRAMPOOL_SIM_HIDDEN");
  const std::string hidden = text(',', list != nullptr ? list : "", ',');
  std::vector<int> gpus;
  for (int gpu = 0; gpu < hardware.gpus; ++gpu) {
    if (hidden.find(text(',', gpu, ',')) == std::string::npos) gpus.push_back(gpu);
  }
  return gpus;
}

// An index, or the start of exactly one UUID.
int parse_gpu(const std::string& word, const std::vector<int>& gpus, bool mig) {
  if (word.starts_with("GPU-") || word.starts_with("MIG-")) {
    int match = no_gpu;
    for (const int gpu : gpus) {
      if (!uuid_text(gpu, mig).starts_with(word)) continue;
      if (match != no_gpu) return no_gpu;
      match = gpu;
    }
    return match;
  }
  int index = no_gpu;
  std::from_chars(word.data(), word.data() + word.size(), index);
  return index >= 0 && index < std::ssize(gpus) ? gpus[index] : no_gpu;
}

// The list ends before its first entry that names no GPU.
std::vector<int> visible_gpus(const Hardware& hardware) {
  std::vector<int> reachable = reachable_gpus(hardware);
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return reachable;
  std::vector<int> visible;
  std::istringstream words(list);
  for (std::string word; std::getline(words >> std::ws, word, ',');) {
    const int gpu = parse_gpu(word, reachable, hardware.mig);
    if (gpu == no_gpu) break;
    visible.push_back(gpu);
  }
  return visible;
}

// The limits are those of an A100. On an H100, PyTorch hands attention to cuDNN, which is not
// simulated.
constexpr std::pair<CUdevice_attribute, int> fixed_attributes[] = {
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 108},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 2147483647},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 163 << 10},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 164 << 10},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
    {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 40 << 20},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1},
};

int attribute_of(const Hardware& hardware, int gpu, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return hardware.rdma ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED:
      return hardware.host_numa ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return pci_bus(gpu);
    default:
      for (const auto& [known, value] : fixed_attributes) {
        if (known == attribute) return value;
      }
      return 0;
  }
}

}  // namespace

CUresult cuInit(unsigned flags) {
  return serve(__func__, Call::init, {}, [&](Driver& driver) {
    require(flags == 0, "flags must be 0");
    if (driver.initialized) return CUDA_SUCCESS;
    const std::vector<int> visible = visible_gpus(driver.hardware());
    if (visible.empty()) return CUDA_ERROR_NO_DEVICE;
    for (const int gpu : visible) {
      if (std::ranges::count(visible, gpu) > 1) return CUDA_ERROR_INVALID_DEVICE;
    }
    driver.state->holds().open();
    for (const int gpu : visible) {
      driver.devices.push_back({.device = static_cast<CUdevice>(driver.devices.size()),
                                .gpu = gpu,
                                .handle = Driver::new_handle<CUcontext>()});
    }
    driver.initialized = true;
    return CUDA_SUCCESS;
  });
}

CUresult cuDriverGetVersion(int* version) {
  if (version == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *version = driver_version;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return serve(__func__, Call::device_query, {},
               [&](Driver& driver) { out(count) = static_cast<int>(driver.devices.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return serve(__func__, Call::device_query, OnDevice{ordinal},
               [&](Driver& driver) { out(device) = driver.device(ordinal).device; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return serve(__func__, Call::device_query, OnDevice{device}, [&](Driver& driver) {
    driver.device(device);
    require(length > 0, "the length must be positive");
    std::snprintf(&out(name), length, "%s", gpu_name);
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return serve(__func__, Call::device_query, OnDevice{device}, [&](Driver& driver) {
    std::memcpy(out(uuid).bytes, uuid_bytes(driver.device(device).gpu).data(), sizeof(CUuuid));
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  return serve(__func__, Call::device_query, OnDevice{device}, [&](Driver& driver) {
    require(length > 0, "the length must be positive");
    std::snprintf(&out(id), length, "0000:%02X:00.0", pci_bus(driver.device(device).gpu));
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return serve(__func__, Call::device_query, OnDevice{device}, [&](Driver& driver) {
    require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, "no attribute ", attribute);
    out(value) = attribute_of(driver.hardware(), driver.device(device).gpu, attribute);
  });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  return serve(__func__, Call::device_query, OnDevice{device}, [&](Driver& driver) {
    out(bytes) = driver.hardware().memory_of(driver.device(device).gpu);
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return serve(__func__, Call::device_query, OnDevice{device}, [&](Driver& driver) {
    const bool reaches = driver.reaches(driver.device(device).gpu, driver.device(peer).gpu);
    out(can) = reaches && device != peer ? 1 : 0;
  });
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return serve(__func__, Call::device_query, {}, [&](Driver& driver) {
    const int gpu = driver.current_context().gpu;
    const std::uint64_t used = used_bytes(*driver.state, gpu);
    if (free != nullptr) *free = driver.hardware().memory_of(gpu) - used;
    if (total != nullptr) *total = driver.hardware().memory_of(gpu);
  });
}
