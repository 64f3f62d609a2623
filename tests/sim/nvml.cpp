// The simulated libnvidia-ml.so.1. It sees every GPU, whatever CUDA_VISIBLE_DEVICES says.
#define NVML_NO_UNVERSIONED_FUNC_DEFS  // Python calls nvmlInit by that very name
#include <nvml.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>
#include <utility>

#include "tests/sim/hooks.hpp"
#include "tests/sim/machine/allocation.hpp"
#include "tests/sim/machine/shared_state.hpp"
#include "tests/sim/machine/text.hpp"

using namespace vrampool::sim;

namespace {

struct Session {
  std::shared_ptr<SharedState> state;
  ProcessRecord* record = nullptr;
  pid_t pid = 0;
  int inits = 0;
};

struct Library {
  std::mutex mutex;
  Session session;
};

// Never destroyed: other threads may call in while the process exits.
Library& library() {
  static auto* const instance = new Library;
  return *instance;
}

// A copy, so that no lock is held while a call is blocked.
Session current_session() {
  const std::lock_guard lock(library().mutex);
  Session& session = library().session;
  if (!session.state) session.state = SharedState::from_environment();
  if (session.state && session.pid != getpid()) {
    session.pid = getpid();
    session.record = &session.state->add_process();
  }
  return session;
}

nvmlReturn_t refuse(const Session& session, nvmlReturn_t result, const char* why) {
  session.state->record_violation(text("pid ", session.record->pid, ": NVML: ", why));
  return result;
}

template <class Body>
nvmlReturn_t serve(Call call, int gpu, Body body) {
  try {
    const Session session = current_session();
    if (!session.state) {
      return call == Call::nvml_init ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_ERROR_UNINITIALIZED;
    }
    ++session.record->calls[static_cast<std::size_t>(call)];
    if (call != Call::nvml_init && session.inits == 0) {
      return refuse(session, NVML_ERROR_UNINITIALIZED, "a call outside nvmlInit and nvmlShutdown");
    }
    if (const int fault = session.state->apply_rules(call, session.record->pid, gpu)) {
      return static_cast<nvmlReturn_t>(fault);
    }
    return body(session);
  } catch (const std::exception&) {
    return NVML_ERROR_OPERATING_SYSTEM;
  }
}

constexpr std::uintptr_t first_device = 0x4e564d4c00;

// On a MIG machine, the one GPU that NVML counts. Its instances are what CUDA calls devices.
constexpr int mig_parent = max_gpus + 1;
constexpr unsigned most_mig_instances = max_gpus;

bool exists(const Hardware& hardware, int gpu) {
  return gpu < hardware.gpus || (hardware.mig && gpu == mig_parent);
}

nvmlDevice_t device_of(int gpu) { return reinterpret_cast<nvmlDevice_t>(first_device + gpu); }

template <class Body>
nvmlReturn_t serve_device(Call call, nvmlDevice_t device, Body body) {
  const std::uintptr_t index = reinterpret_cast<std::uintptr_t>(device) - first_device;
  const int gpu = index <= mig_parent ? static_cast<int>(index) : max_gpus;
  return serve(call, gpu, [&](const Session& session) {
    if (!exists(session.state->hardware(), gpu)) {
      return refuse(session, NVML_ERROR_INVALID_ARGUMENT, "not a device handle");
    }
    return body(*session.state, gpu);
  });
}

int whole_gpus(const Hardware& hardware) { return hardware.mig ? 1 : hardware.gpus; }

std::string uuid_of(const Hardware& hardware, int gpu) {
  return uuid_text(gpu, hardware.mig && gpu != mig_parent);
}

// By its place in the machine, which an instance does not have.
template <class Matches>
nvmlReturn_t find_device(nvmlDevice_t* device, Matches matches) {
  int gpu = 0;
  while (gpu < max_gpus && !matches(gpu)) ++gpu;
  return serve(Call::nvml_device, gpu, [&](const Session& session) {
    const Hardware& hardware = session.state->hardware();
    if (gpu >= whole_gpus(hardware)) return NVML_ERROR_NOT_FOUND;
    *device = device_of(hardware.mig ? mig_parent : gpu);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t copy_text(const std::string& value, char* buffer, unsigned length) {
  if (value.size() >= length) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::snprintf(buffer, length, "%s", value.c_str());
  return NVML_SUCCESS;
}

template <class Info>
nvmlReturn_t list_processes(nvmlDevice_t device, unsigned* count, Info* processes) {
  return serve_device(Call::nvml_device, device, [&](SharedState& state, int gpu) {
    if (gpu == mig_parent) return NVML_ERROR_NO_PERMISSION;
    const auto sums = bytes_by_creator(state, gpu);
    if (std::exchange(*count, sums.size()) < sums.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (const auto& [pid, bytes] : sums) {
      *processes++ = {.pid = static_cast<unsigned>(pid), .usedGpuMemory = bytes};
    }
    return NVML_SUCCESS;
  });
}

nvmlReturn_t add_inits(int change) {
  const std::lock_guard lock(library().mutex);
  library().session.inits += change;
  return NVML_SUCCESS;
}

}  // namespace

void vrampool_sim_reset_nvml() {
  const std::lock_guard lock(library().mutex);
  library().session = {};
}

nvmlReturn_t nvmlInit_v2() {
  return serve(Call::nvml_init, no_gpu, [](const Session&) { return add_inits(1); });
}

nvmlReturn_t nvmlInit() { return nvmlInit_v2(); }

nvmlReturn_t nvmlInitWithFlags(unsigned /*flags*/) { return nvmlInit_v2(); }

nvmlReturn_t nvmlShutdown() {
  return serve(Call::other, no_gpu, [](const Session&) { return add_inits(-1); });
}

const char* nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
    case NVML_SUCCESS:
      return "Success";
    case NVML_ERROR_UNINITIALIZED:
      return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
      return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
      return "Not Supported";
    case NVML_ERROR_NO_PERMISSION:
      return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND:
      return "Not Found";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Driver Not Loaded";
    case NVML_ERROR_GPU_IS_LOST:
      return "GPU is lost";
    default:
      return "Unknown Error";
  }
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = driver_version;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  return serve(Call::nvml_device, no_gpu, [&](const Session& session) {
    *count = whole_gpus(session.state->hardware());
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return find_device(device, [&](int gpu) { return static_cast<unsigned>(gpu) == index; });
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  int gpu = 0;
  while (gpu <= mig_parent && uuid_text(gpu, false) != uuid && uuid_text(gpu, true) != uuid) ++gpu;
  return serve(Call::nvml_device, gpu, [&](const Session& session) {
    const Hardware& hardware = session.state->hardware();
    if (!exists(hardware, gpu) || uuid_of(hardware, gpu) != uuid) return NVML_ERROR_NOT_FOUND;
    *device = device_of(gpu);
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, nvmlDevice_t* device) {
  unsigned bus = 0;
  if (std::sscanf(bus_id, "%*x:%x", &bus) != 1) return NVML_ERROR_INVALID_ARGUMENT;
  return find_device(device, [&](int gpu) { return pci_bus(gpu) == static_cast<int>(bus); });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return serve_device(Call::nvml_device, device, [&](SharedState& state, int gpu) {
    return copy_text(uuid_of(state.hardware(), gpu), uuid, length);
  });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return serve_device(Call::nvml_device, device,
                      [&](SharedState&, int) { return copy_text(gpu_name, name, length); });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return serve_device(Call::nvml_memory, device, [&](SharedState& state, int gpu) {
    if (gpu == mig_parent) return NVML_ERROR_NO_PERMISSION;
    memory->total = state.hardware().memory_of(gpu);
    memory->used = used_bytes(state, gpu);
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  return serve_device(Call::nvml_device, device, [&](SharedState&, int gpu) {
    *count = gpu == mig_parent ? most_mig_instances : 0;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  return serve_device(Call::nvml_device, device, [&](SharedState&, int gpu) {
    if (gpu != mig_parent) return NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = NVML_DEVICE_MIG_ENABLE;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* instance) {
  return serve_device(Call::nvml_device, device, [&](SharedState& state, int gpu) {
    if (gpu != mig_parent) return NVML_ERROR_NOT_SUPPORTED;
    if (index >= most_mig_instances) return NVML_ERROR_INVALID_ARGUMENT;
    if (static_cast<int>(index) >= state.hardware().gpus) return NVML_ERROR_NOT_FOUND;
    *instance = device_of(static_cast<int>(index));
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  return serve_device(Call::nvml_device, device, [&](SharedState& state, int gpu) {
    if (state.hardware().mig && gpu != mig_parent) return NVML_ERROR_INVALID_ARGUMENT;
    *index = gpu == mig_parent ? 0 : gpu;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_v1_t* processes) {
  return list_processes(device, count, processes);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  return list_processes(device, count, processes);
}

// Nothing draws, and there is no NVLink or fabric. PyTorch insists that those calls exist.

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                      nvmlProcessInfo_t* /*processes*/) {
  return serve_device(Call::nvml_device, device, [&](SharedState&, int) {
    *count = 0;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t* fabric) {
  return serve_device(Call::nvml_device, device, [&](SharedState&, int) {
    fabric->state = NVML_GPU_FABRIC_STATE_NOT_SUPPORTED;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t, unsigned,
                                                 nvmlIntNvLinkDeviceType_t*) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t, unsigned, nvmlPciInfo_t*) {
  return NVML_ERROR_NOT_SUPPORTED;
}
