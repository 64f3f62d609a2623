#include "device/nvml.hpp"

#include <dlfcn.h>
#include <nvml.h>

#include <algorithm>
#include <array>

#define VRAMPOOL_NVML_CALLS(X)                \
  X(nvmlDeviceGetComputeRunningProcesses_v3)  \
  X(nvmlDeviceGetGraphicsRunningProcesses_v3) \
  X(nvmlDeviceGetIndex)                       \
  X(nvmlDeviceGetCount_v2)                    \
  X(nvmlDeviceGetHandleByIndex_v2)            \
  X(nvmlDeviceGetHandleByUUID)                \
  X(nvmlDeviceGetMaxMigDeviceCount)           \
  X(nvmlDeviceGetMemoryInfo)                  \
  X(nvmlDeviceGetMigDeviceHandleByIndex)      \
  X(nvmlDeviceGetMigMode)                     \
  X(nvmlDeviceGetUUID)                        \
  X(nvmlErrorString)                          \
  X(nvmlInit_v2)                              \
  X(nvmlShutdown)

#define NVML(call, ...) check(call(__VA_ARGS__), #call)

namespace vrampool {

struct Nvml::Calls {
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration
#define VRAMPOOL_DECLARE(name) decltype(&::name) name = nullptr;
  VRAMPOOL_NVML_CALLS(VRAMPOOL_DECLARE)
#undef VRAMPOOL_DECLARE

  bool load(void* library) {
    const auto find = [library]<class Call>(Call& call, const char* symbol) {
      call = reinterpret_cast<Call>(dlsym(library, symbol));
      return call != nullptr;
    };
#define VRAMPOOL_LOAD(name) \
  if (!find(name, #name)) return false;
    VRAMPOOL_NVML_CALLS(VRAMPOOL_LOAD)
    return true;
  }

  Result<> check(nvmlReturn_t code, const char* call) const {
    if (code == NVML_SUCCESS) return {};
    return error(Status::driver, "{} failed: {}. Check that `nvidia-smi` works.", call,
                 nvmlErrorString(code));
  }

  Result<nvmlDevice_t> find(const std::string& uuid) const {
    nvmlDevice_t device = nullptr;
    nvmlReturn_t found = nvmlDeviceGetHandleByUUID(uuid.c_str(), &device);
    // CUDA gives a MIG instance's UUID as it does a GPU's, and NVML knows it under another prefix.
    if (found == NVML_ERROR_NOT_FOUND)
      found = nvmlDeviceGetHandleByUUID(("MIG" + uuid.substr(3)).c_str(), &device);
    TRY(check(found, "nvmlDeviceGetHandleByUUID"));
    return device;
  }

  Result<std::string> uuid_of(nvmlDevice_t device) const {
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> uuid{};
    TRY(NVML(nvmlDeviceGetUUID, device, uuid.data(), uuid.size()));
    return std::string{uuid.data()};
  }

  Result<bool> is_in_mig_mode(nvmlDevice_t gpu) const {
    unsigned current = 0;
    unsigned pending = 0;
    const nvmlReturn_t code = nvmlDeviceGetMigMode(gpu, &current, &pending);
    if (code == NVML_ERROR_NOT_SUPPORTED) return false;
    TRY(check(code, "nvmlDeviceGetMigMode"));
    return current == NVML_DEVICE_MIG_ENABLE;
  }

  Result<std::vector<std::string>> instances_of(nvmlDevice_t gpu) const {
    unsigned slots = 0;
    TRY(NVML(nvmlDeviceGetMaxMigDeviceCount, gpu, &slots));
    std::vector<std::string> instances;
    for (unsigned slot = 0; slot < slots; ++slot) {
      nvmlDevice_t instance = nullptr;
      const nvmlReturn_t code = nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot, &instance);
      if (code == NVML_ERROR_NOT_FOUND) continue;
      TRY(check(code, "nvmlDeviceGetMigDeviceHandleByIndex"));
      TRY_VALUE(uuid, uuid_of(instance));
      instances.push_back(std::move(uuid));
    }
    return instances;
  }
};

Nvml::Nvml(std::unique_ptr<Calls> calls) : calls_(std::move(calls)) {}

Nvml::~Nvml() { calls_->nvmlShutdown(); }

Result<std::unique_ptr<Nvml>> Nvml::open() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  auto calls = std::make_unique<Calls>();
  if (library == nullptr || !calls->load(library)) {
    return error(Status::driver, "Cannot load NVML ({}). It comes with the NVIDIA driver.",
                 dlerror());
  }
  TRY(calls->check(calls->nvmlInit_v2(), "nvmlInit"));
  return std::unique_ptr<Nvml>{new Nvml{std::move(calls)}};
}

Result<Bytes> Nvml::free_memory(const std::string& uuid) const {
  TRY_VALUE(device, calls_->find(uuid));
  nvmlMemory_t memory{};
  TRY(calls_->check(calls_->nvmlDeviceGetMemoryInfo(device, &memory), "nvmlDeviceGetMemoryInfo"));
  return Bytes{memory.free};
}

std::optional<unsigned> Nvml::index_of(const std::string& uuid) const {
  nvmlDevice_t device = nullptr;
  unsigned index = 0;
  const bool found = calls_->nvmlDeviceGetHandleByUUID(uuid.c_str(), &device) == NVML_SUCCESS &&
                     calls_->nvmlDeviceGetIndex(device, &index) == NVML_SUCCESS;
  return found ? std::optional{index} : std::nullopt;
}

std::vector<GpuProcess> Nvml::processes_on(const std::string& uuid) const {
  constexpr unsigned most_listed = 4096;
  std::vector<GpuProcess> processes;
  const auto device = calls_->find(uuid);
  if (!device) return processes;
  std::vector<nvmlProcessInfo_t> listed(most_listed);
  for (const auto list : {calls_->nvmlDeviceGetComputeRunningProcesses_v3,
                          calls_->nvmlDeviceGetGraphicsRunningProcesses_v3}) {
    unsigned count = most_listed;
    if (list(*device, &count, listed.data()) != NVML_SUCCESS) continue;
    for (const nvmlProcessInfo_t& each : std::span{listed}.first(count)) {
      const auto pid = static_cast<pid_t>(each.pid);
      // One that does both is in both lists, with all its memory.
      if (std::ranges::count(processes, pid, &GpuProcess::pid) != 0) continue;
      // NVML_VALUE_NOT_AVAILABLE is the largest number there is.
      const Bytes bytes{each.usedGpuMemory};
      processes.push_back({pid, bytes <= max_size ? bytes : 0_B});
    }
  }
  return processes;
}

Result<std::vector<MigGpu>> Nvml::gpus_in_mig_mode() const {
  unsigned count = 0;
  TRY(calls_->check(calls_->nvmlDeviceGetCount_v2(&count), "nvmlDeviceGetCount"));
  std::vector<MigGpu> gpus;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t gpu = nullptr;
    const nvmlReturn_t code = calls_->nvmlDeviceGetHandleByIndex_v2(index, &gpu);
    // A cgroup, such as Slurm's, keeps this one for other jobs.
    if (code == NVML_ERROR_NO_PERMISSION) continue;
    TRY(calls_->check(code, "nvmlDeviceGetHandleByIndex"));
    TRY_VALUE(partitioned, calls_->is_in_mig_mode(gpu));
    if (!partitioned) continue;
    TRY_VALUE(uuid, calls_->uuid_of(gpu));
    TRY_VALUE(instances, calls_->instances_of(gpu));
    gpus.push_back({std::move(uuid), std::move(instances)});
  }
  return gpus;
}

}  // namespace vrampool
