#include "device/cuda_backend.hpp"

#include <fcntl.h>

#include <array>
#include <atomic>
#include <bit>
#include <deque>
#include <vector>

#include "base/mutex.hpp"
#include "base/scope_exit.hpp"
#include "base/uuid.hpp"
#include "device/cuda_driver.hpp"
#include "device/nvml.hpp"
#include "device/wsl.hpp"

#define CUDA(call, ...) cu_.check(cu_.call(__VA_ARGS__), #call)

namespace vrampool {
namespace {

constexpr auto fd_handle = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUstream native(Stream stream) { return reinterpret_cast<CUstream>(stream); }

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaDriver& driver) : cu_(driver) {}

  ~CudaBackend() override {
    for (Gpu& gpu : gpus_) {
      if (gpu.context == nullptr) continue;
      for (CUevent event : gpu.spare_events) cu_.cuEventDestroy(event);
      cu_.cuDevicePrimaryCtxRelease(gpu.device);
    }
  }

  Result<> find_devices() {
    int count = 0;
    TRY(CUDA(cuDeviceGetCount, &count));
    for (int ordinal = 0; ordinal < count; ++ordinal) TRY(add_device(ordinal));
    return {};
  }

  BackendKind kind() const override { return BackendKind::cuda; }
  std::span<const DeviceInfo> devices() const override { return infos_; }

  Result<Reservation> reserve(Bytes size, Address hint) override {
    const RelaxedCapture relaxed{cu_};
    CUdeviceptr base = 0;
    if (auto reserved = CUDA(cuMemAddressReserve, &base, size.count(), alignment_.count(), hint, 0);
        !reserved) {
      return error(Status::driver, "Cannot reserve {} of address space (see `ulimit -v`): {}", size,
                   reserved.error().message);
    }
    return Reservation{*this, {base, size}};
  }

  Result<Handle> create(int device, Bytes size, Sharing /*sharing*/) override {
    CUmemGenericAllocationHandle handle = 0;
    TRY(CUDA(cuMemCreate, &handle, size.count(), &gpus_[device].properties, 0));
    return Handle{*this, {handle, size}};
  }

  Result<Handle> create_pinned(int device, Bytes size) override {
    const Gpu& gpu = gpus_[device];
    // Drivers before 12.9 do not know the attribute, and may have the memory all the same.
    const auto supported =
        has(gpu, CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    if (supported && !*supported) {
      return error(Status::unsupported, "the driver cannot map host memory (HOST_NUMA) for {}",
                   infos_[device].uuid);
    }
    int node = 0;
    TRY(CUDA(cuDeviceGetAttribute, &node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, gpu.device));
    // The node is -1 on a machine that has only one.
    const CUmemAllocationProp properties{
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = fd_handle,
        .location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, std::max(node, 0)}};
    CUmemGenericAllocationHandle handle = 0;
    TRY(CUDA(cuMemCreate, &handle, size.count(), &properties, 0));
    return Handle{*this, {handle, size}};
  }

  Result<UniqueFd> export_fd(const Handle& handle) override {
    int fd = -1;
    TRY(CUDA(cuMemExportToShareableHandle, &fd, handle->value, fd_handle, 0));
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return UniqueFd{fd};
  }

  Result<std::optional<Bytes>> used(int device) override {
    if (!open_nvml()) return nvml_.error();
    // NVML's total includes what the driver sets aside, and CUDA's does not. They agree on free.
    TRY_VALUE(free, (*nvml_)->free_memory(infos_[device].uuid));
    return std::optional{infos_[device].total.beyond(free)};
  }

  std::optional<unsigned> index_of(int device) override {
    return open_nvml() ? (*nvml_)->index_of(infos_[device].uuid) : std::nullopt;
  }

  std::vector<GpuProcess> processes_on(int device) override {
    return open_nvml() ? (*nvml_)->processes_on(infos_[device].uuid) : std::vector<GpuProcess>{};
  }

  Result<Mapping> map(int device, Address at, Bytes size, const UniqueFd& fd) override {
    return in_context(device, [&]() -> Result<Mapping> {
      CUmemGenericAllocationHandle imported = 0;
      TRY(CUDA(cuMemImportFromShareableHandle, &imported,
               reinterpret_cast<void*>(static_cast<intptr_t>(fd.get())), fd_handle));
      // The mapping keeps the memory alive by itself.
      const Handle handle{*this, {imported, size}};
      TRY(CUDA(cuMemMap, at, size.count(), 0, imported, 0));
      return Mapping{*this, {device, at, size}};
    });
  }

  Result<> allow(const RawMapping& range, std::span<const int> devices, Access access) override {
    std::vector<CUmemAccessDesc> rights;
    rights.reserve(devices.size());
    for (const int device : devices) {
      rights.push_back({gpus_[device].properties.location,
                        access == Access::read ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                               : CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
    }
    return in_context(range.device, [&] {
      return CUDA(cuMemSetAccess, range.base, range.size.count(), rights.data(), rights.size());
    });
  }

  Result<> unmap(Mapping& mapping) override {
    TRY(unmap_raw(*mapping));
    mapping.release();
    return {};
  }

  Result<bool> can_access(int device, int owner) override {
    int can = 1;
    if (device != owner) {
      TRY(CUDA(cuDeviceCanAccessPeer, &can, gpus_[device].device, gpus_[owner].device));
    }
    return can != 0;
  }

  Result<bool> has_context(int device) override {
    unsigned flags = 0;
    int active = 0;
    TRY(CUDA(cuDevicePrimaryCtxGetState, gpus_[device].device, &flags, &active));
    return active != 0;
  }

  Result<> make_context(int device) override {
    TRY(primary_context(gpus_[device]));
    return {};
  }

  Result<Event> record(int device, Stream stream) override {
    if (stream == Stream::legacy) return record_blocking_streams(device);
    // An event in a capture adds nothing to its graph, but a query of it would break the capture.
    TRY_VALUE(before, capture_of(device, stream));
    if (before != 0) return Event{};
    TRY_VALUE(event, in_context(device, [&] { return record_on(device, native(stream)); }));
    TRY_VALUE(after, capture_of(device, stream));
    return after == 0 ? std::move(event) : Event{};
  }

  Result<Event> record_blocking_streams(int device) override {
    return in_context(device, [&]() -> Result<Event> {
      TRY_VALUE(capturing, a_blocking_stream_is_capturing());
      return capturing ? Event{} : record_on(device, CU_STREAM_LEGACY);
    });
  }

  Result<Event> record_all_streams(int device) override {
    return in_context(device, [&]() -> Result<Event> {
      TRY_VALUE(capturing, a_blocking_stream_is_capturing());
      if (capturing) return Event{};
      TRY_VALUE(event, new_event(device));
      const CUresult code =
          cu_.cuCtxRecordEvent == nullptr
              ? CUDA_ERROR_NOT_SUPPORTED
              : cu_.cuCtxRecordEvent(gpus_[device].context, static_cast<CUevent>(event->value));
      if (code == CUDA_ERROR_NOT_SUPPORTED) {
        TRY(synchronize(device));
        return record(device, Stream::legacy);
      }
      TRY(cu_.check(code, "cuCtxRecordEvent"));
      return std::move(event);
    });
  }

  bool can_poll_all_streams() const override { return cu_.cuCtxRecordEvent != nullptr; }

  Result<bool> is_blocking(int device, Stream stream) override {
    return in_context(device, [&]() -> Result<bool> {
      unsigned flags = 0;
      TRY(CUDA(cuStreamGetFlags, native(stream), &flags));
      return (flags & CU_STREAM_NON_BLOCKING) == 0;
    });
  }

  Result<bool> has_passed(const Event& event) override {
    return in_context(event->device, [&]() -> Result<bool> {
      const CUresult code = cu_.cuEventQuery(static_cast<CUevent>(event->value));
      if (code == CUDA_ERROR_NOT_READY) return false;
      TRY(cu_.check(code, "cuEventQuery"));
      return true;
    });
  }

  Result<> synchronize(int device) override {
    return in_context(device,
                      [&] { return cu_.check(cu_.cuCtxSynchronize(), "cuCtxSynchronize"); });
  }

  Result<uint64_t> capture_of(int device, Stream stream) override {
    // It cannot be captured, and asking about it during a capture is an error.
    if (stream == Stream::legacy || native(stream) == CU_STREAM_LEGACY) return 0;
    return in_context(device, [&]() -> Result<uint64_t> {
      CUstreamCaptureStatus status{};
      cuuint64_t id = 0;
      TRY(CUDA(cuStreamGetCaptureInfo_v2, native(stream), &status, &id, nullptr, nullptr, nullptr));
      // The driver's ids may start at 0.
      return status == CU_STREAM_CAPTURE_STATUS_NONE ? 0 : id + 1;
    });
  }

  Result<OwnedStream> create_stream(int device) override {
    return in_context(device, [&]() -> Result<OwnedStream> {
      CUstream stream = nullptr;
      TRY(CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
      return OwnedStream{*this, {device, Stream{reinterpret_cast<uintptr_t>(stream)}}};
    });
  }

  Result<> write(int device, Address to, std::span<const std::byte> from) override {
    return in_context(device, [&]() -> Result<> {
      TRY(CUDA(cuMemcpyHtoD, to, from.data(), from.size()));
      // From pageable memory, the copy returns once it is staged.
      return CUDA(cuStreamSynchronize, nullptr);
    });
  }

  Result<> read(int device, Address from, std::span<std::byte> to) override {
    return in_context(device, [&] { return CUDA(cuMemcpyDtoH, to.data(), from, to.size()); });
  }

  Result<> copy(int device, Address to, Address from, Bytes size) override {
    return in_context(device, [&]() -> Result<> {
      TRY(CUDA(cuMemcpyDtoD, to, from, size.count()));
      return CUDA(cuStreamSynchronize, nullptr);
    });
  }

 private:
  struct Gpu {
    CUdevice device = 0;
    CUmemAllocationProp properties{};
    std::atomic<CUcontext> context = nullptr;
    Mutex mutex;
    std::vector<CUevent> spare_events GUARDED_BY(mutex);
  };

  bool open_nvml() {
    std::call_once(nvml_opened_, [this] { nvml_ = Nvml::open(); });
    return !!nvml_;
  }

  Result<> add_device(int ordinal) {
    Gpu& gpu = gpus_.emplace_back();
    TRY(CUDA(cuDeviceGet, &gpu.device, ordinal));
    std::array<char, 256> name{};
    TRY(CUDA(cuDeviceGetName, name.data(), name.size() - 1, gpu.device));
    CUuuid uuid{};
    TRY(CUDA(cuDeviceGetUuid, &uuid, gpu.device));
    size_t total = 0;
    TRY(CUDA(cuDeviceTotalMem, &total, gpu.device));

    TRY_VALUE(vmm, has(gpu, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED));
    TRY_VALUE(fds, has(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED));
    TRY_VALUE(rdma, has(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED));
    if (!vmm || !fds) {
      return error(Status::unsupported,
                   "GPU {} ({}) cannot share virtual memory between processes. Hide it with "
                   "CUDA_VISIBLE_DEVICES.",
                   ordinal, name.data());
    }
    gpu.properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    gpu.properties.requestedHandleTypes = fd_handle;
    gpu.properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
    // Under WSL the driver can offer it, and then fail cuMemSetAccess on such memory.
    gpu.properties.allocFlags.gpuDirectRDMACapable = rdma && !on_wsl() ? 1 : 0;
    size_t granularity = 0;
    TRY(CUDA(cuMemGetAllocationGranularity, &granularity, &gpu.properties,
             CU_MEM_ALLOC_GRANULARITY_MINIMUM));

    alignment_ = std::max(alignment_, Bytes{granularity});
    infos_.push_back({gpu_uuid_text(std::bit_cast<std::array<uint8_t, 16>>(uuid)), name.data(),
                      Bytes{total}, Bytes{granularity}});
    return {};
  }

  Result<bool> has(const Gpu& gpu, CUdevice_attribute attribute) {
    int value = 0;
    TRY(CUDA(cuDeviceGetAttribute, &value, attribute, gpu.device));
    return value != 0;
  }

  // Runs `body` in the device's primary context, whichever is current on this thread, and in
  // relaxed capture mode, so that it does not break a capture on another thread.
  template <class Body>
  auto in_context(int device, Body body) -> decltype(body()) {
    TRY_VALUE(context, primary_context(gpus_[device]));
    TRY(CUDA(cuCtxPushCurrent, context));
    const ScopeExit pop{[&] { cu_.cuCtxPopCurrent(&context); }};
    const RelaxedCapture relaxed{cu_};
    return body();
  }

  Result<CUcontext> primary_context(Gpu& gpu) {
    if (CUcontext context = gpu.context) return context;
    const Lock lock{gpu.mutex};
    if (gpu.context == nullptr) {
      CUcontext context = nullptr;
      TRY(CUDA(cuDevicePrimaryCtxRetain, &context, gpu.device));
      gpu.context = context;
    }
    return gpu.context.load();
  }

  // The next three need the device's context.

  Result<bool> a_blocking_stream_is_capturing() {
    CUstreamCaptureStatus status{};
    const CUresult code = cu_.cuStreamIsCapturing(CU_STREAM_LEGACY, &status);
    if (code == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
    TRY(cu_.check(code, "cuStreamIsCapturing"));
    return false;
  }

  Result<Event> new_event(int device) {
    Gpu& gpu = gpus_[device];
    CUevent event = nullptr;
    if (const Lock lock{gpu.mutex}; !gpu.spare_events.empty()) {
      event = gpu.spare_events.back();
      gpu.spare_events.pop_back();
    }
    if (event == nullptr) TRY(CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
    return Event{*this, {device, event}};
  }

  Result<Event> record_on(int device, CUstream stream) {
    TRY_VALUE(event, new_event(device));
    TRY(CUDA(cuEventRecord, static_cast<CUevent>(event->value), stream));
    return std::move(event);
  }

  Result<> unmap_raw(const RawMapping& mapping) {
    return in_context(mapping.device,
                      [&] { return CUDA(cuMemUnmap, mapping.base, mapping.size.count()); });
  }

  // These fail only when the driver is lost or shutting down, and then nothing more can be done.
  void destroy(const RawReservation& reservation) override {
    const RelaxedCapture relaxed{cu_};
    cu_.cuMemAddressFree(reservation.base, reservation.size.count());
  }
  void destroy(const RawHandle& handle) override { cu_.cuMemRelease(handle.value); }
  void destroy(const RawMapping& mapping) override { (void)unmap_raw(mapping); }
  void destroy(const RawStream& stream) override {
    (void)in_context(stream.device, [&] { return CUDA(cuStreamDestroy, native(stream.value)); });
  }
  void destroy(const RawEvent& event) override {
    Gpu& gpu = gpus_[event.device];
    const Lock lock{gpu.mutex};
    gpu.spare_events.push_back(static_cast<CUevent>(event.value));
  }

  const CudaDriver cu_;
  std::deque<Gpu> gpus_;
  std::vector<DeviceInfo> infos_;
  Bytes alignment_;
  std::once_flag nvml_opened_;
  Result<std::unique_ptr<Nvml>> nvml_{nullptr};
};

}  // namespace

Result<std::unique_ptr<Backend>> open_cuda_backend(Calls calls) {
  TRY_VALUE(driver, CudaDriver::open(calls));
  auto backend = std::make_unique<CudaBackend>(driver);
  TRY(backend->find_devices());
  return std::unique_ptr<Backend>{std::move(backend)};
}

}  // namespace vrampool
