// All that differs between PyTorch's releases, from 2.6 on. The rest of the CUDA adapter is written
// for the newest.
#pragma once

// As in PyTorch's own build. Without it, its settings never show expandable segments.
#define PYTORCH_C10_DRIVER_API_SUPPORTED

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/csrc/api/include/torch/version.h>

#include <set>

#define VRAMPOOL_TORCH (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)

namespace vrampool::adapter {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::cuda::MempoolId_t;

#if VRAMPOOL_TORCH >= 207
using c10::CachingAllocator::StatArray;
#else
using c10::CachingDeviceAllocator::StatArray;
#endif
#if VRAMPOOL_TORCH >= 208
using c10::CachingAllocator::format_size;
#else
using c10::CachingDeviceAllocator::format_size;
#endif
#if VRAMPOOL_TORCH >= 210
using caching::StreamSegmentSize;
#else
using StreamSegmentSize = std::tuple<cudaStream_t, bool, size_t>;
#endif

// From 2.10 on, PYTORCH_ALLOC_CONF can set one, which PyTorch's allocator would apply to its own
// part alone. Before, even to ask would make that GPU current, and give it a context.
inline double take_fraction_from([[maybe_unused]] caching::CUDAAllocator& native,
                                 [[maybe_unused]] DeviceIndex device) {
#if VRAMPOOL_TORCH >= 210
  const double fraction = caching::CUDAAllocatorConfig::per_process_memory_fraction();
  if (fraction < 1) native.setMemoryFraction(1, device);
  return fraction;
#else
  return 1;
#endif
}

// ---- Private pools

#if VRAMPOOL_TORCH >= 208

constexpr bool pools_know_their_backing = true;

struct BackingScope {
  BackingScope(MempoolId_t /*private_pool*/, caching::CUDAAllocator* /*backing*/) {}
  static caching::CUDAAllocator* programs_own() { return nullptr; }
};

#else

// PyTorch takes a private pool's segments from the allocator of the thread's active MemPool, and
// gives them back to that. With none it would call cudaMalloc and cudaFree. So each call that may
// do either is made in this scope, and for one private pool.
constexpr bool pools_know_their_backing = false;

class BackingScope {
 public:
  BackingScope(MempoolId_t private_pool, caching::CUDAAllocator* backing)
      : outer_(std::exchange(own_, allocator_of_active(private_pool))),
        stand_in_{backing, true, private_pool, 0},
        context_(reinterpret_cast<c10::cuda::MemPool*>(&stand_in_)) {}
  ~BackingScope() { own_ = outer_; }

  // That of the MemPool which the program itself has made active, or null.
  static caching::CUDAAllocator* programs_own() { return own_; }

 private:
  // A MemPool cannot be made for a given id.
  struct StandIn {
    caching::CUDAAllocator* allocator;
    bool is_user_created;
    MempoolId_t id;
    DeviceIndex device;
  };
  static_assert(sizeof(StandIn) == sizeof(c10::cuda::MemPool));

  static caching::CUDAAllocator* allocator_of_active(MempoolId_t id) {
    c10::cuda::MemPool* const active = c10::cuda::MemPoolContext::getActiveMemPool();
    return active != nullptr && active->id() == id ? active->allocator() : nullptr;
  }

  static inline thread_local caching::CUDAAllocator* own_ = nullptr;
  caching::CUDAAllocator* const outer_;
  StandIn stand_in_;
  c10::cuda::MemPoolContext context_;
};

#endif

// Up to 2.10 the caller keeps `backing` alive.
inline void add_use(caching::CUDAAllocator& native, DeviceIndex device, MempoolId_t private_pool,
                    [[maybe_unused]] const std::shared_ptr<caching::CUDAAllocator>& backing) {
#if VRAMPOOL_TORCH >= 211
  native.createOrIncrefPool(device, private_pool, backing);
#elif VRAMPOOL_TORCH >= 208
  native.createOrIncrefPool(device, private_pool, backing.get());
#else
  native.ensureExistsAndIncrefPool(device, private_pool);
#endif
}

// In a BackingScope.
inline void empty_cache(caching::CUDAAllocator& native, [[maybe_unused]] MempoolId_t private_pool) {
#if VRAMPOOL_TORCH >= 208
  native.emptyCache(private_pool);
#else
  native.emptyCache();
#endif
}

// Up to 2.10, expandable segments come before a private pool's backing, and so from the driver.
inline void make_backings_count() {
#if VRAMPOOL_TORCH < 211
  if (!caching::CUDAAllocatorConfig::expandable_segments()) return;
#if VRAMPOOL_TORCH == 210
  const std::string settings = c10::CachingAllocator::getAllocatorSettings();
#else
  const std::string settings = caching::CUDAAllocatorConfig::last_allocator_settings();
#endif
  caching::setAllocatorSettings(settings +
                                (settings.empty() || settings.ends_with(',') ? "" : ",") +
                                "expandable_segments:False");
#endif
}

// ---- History

inline std::set<caching::TraceEntry::Action> actions_named(
    [[maybe_unused]] const std::vector<std::string>& names) {
  std::set<caching::TraceEntry::Action> actions;
#if VRAMPOOL_TORCH >= 211
  for (const std::string& name : names) {
    actions.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
  }
#endif
  return actions;
}

// Of the default pool, and with no time.
inline caching::TraceEntry trace_entry([[maybe_unused]] caching::CUDAAllocator& native,
                                       caching::TraceEntry::Action action, DeviceIndex device,
                                       size_t address, size_t bytes, cudaStream_t stream,
                                       std::shared_ptr<c10::GatheredContext> context,
                                       [[maybe_unused]] const std::string& compile_context) {
#if VRAMPOOL_TORCH >= 210
  return {action,
          device,
          address,
          bytes,
          stream,
          {},
          0,
          std::move(context),
          compile_context,
          native.getUserMetadata()};
#elif VRAMPOOL_TORCH >= 208
  return {action, device, address, bytes, stream, {}, 0, std::move(context), compile_context};
#else
  return {action, device, address, bytes, stream, 0, std::move(context)};
#endif
}

// ---- The allocator

// Has the newest release's functions where they differ, and passes them to PyTorch's own allocator.
// An older release's calls come to these, and what it lacks is never called.
class Interface : public caching::CUDAAllocator {
 public:
  explicit Interface(CUDAAllocator& native) : native_(native) {}

#if VRAMPOOL_TORCH >= 208
  void emptyCache(MempoolId_t private_pool) override { native_.emptyCache(private_pool); }
  void pushCompileContext(std::string& frame) override { native_.pushCompileContext(frame); }
  void popCompileContext() override { native_.popCompileContext(); }
#else
  void emptyCache() final {
    c10::cuda::MemPool* const active = c10::cuda::MemPoolContext::getActiveMemPool();
    emptyCache(active != nullptr ? active->id() : MempoolId_t{});
  }
  caching::SnapshotInfo snapshot() final {
    c10::cuda::MemPool* const active = c10::cuda::MemPoolContext::getActiveMemPool();
    return snapshot(active != nullptr ? active->id() : MempoolId_t{}, true);
  }
  void ensureExistsAndIncrefPool(DeviceIndex device, MempoolId_t private_pool) final {
    createOrIncrefPool(device, private_pool, nullptr);
  }
  void recordHistory(bool enabled, caching::CreateContextFn gather, size_t most_entries,
                     caching::RecordContext when) final {
    recordHistory(enabled, gather, most_entries, when, false, {});
  }

  virtual void emptyCache(MempoolId_t /*private_pool*/) { native_.emptyCache(); }
  virtual void pushCompileContext(std::string& /*frame*/) {}
  virtual void popCompileContext() {}
  virtual caching::SnapshotInfo snapshot(MempoolId_t /*private_pool*/, bool /*with_traces*/) {
    return native_.snapshot();
  }
  virtual void recordHistory(bool enabled, caching::CreateContextFn gather, size_t most_entries,
                             caching::RecordContext when, bool /*clear*/,
                             const std::vector<std::string>& /*skipped*/) {
    native_.recordHistory(enabled, gather, most_entries, when);
  }
#endif

#if VRAMPOOL_TORCH >= 208 && VRAMPOOL_TORCH < 211
  caching::SnapshotInfo snapshot(MempoolId_t private_pool) final {
    return snapshot(private_pool, true);
  }
  void createOrIncrefPool(DeviceIndex device, MempoolId_t private_pool,
                          CUDAAllocator* source) final {
    createOrIncrefPool(device, private_pool, std::shared_ptr<CUDAAllocator>{source, [](auto*) {}});
  }
  void setUseOnOOM(DeviceIndex device, MempoolId_t private_pool) final {
    setUseOnOOM(device, private_pool, true);
  }
  void recordHistory(bool enabled, caching::CreateContextFn gather, size_t most_entries,
                     caching::RecordContext when, bool clear) final {
    recordHistory(enabled, gather, most_entries, when, clear, {});
  }

  virtual caching::SnapshotInfo snapshot(MempoolId_t private_pool, bool /*with_traces*/) {
    return native_.snapshot(private_pool);
  }
  virtual void recordHistory(bool enabled, caching::CreateContextFn gather, size_t most_entries,
                             caching::RecordContext when, bool clear,
                             const std::vector<std::string>& /*skipped*/) {
    native_.recordHistory(enabled, gather, most_entries, when, clear);
  }
#endif

#if VRAMPOOL_TORCH >= 210
  std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
    return native_.getExpandableSegmentSizes(device);
  }
  void setNoSplit(DeviceIndex device, MempoolId_t private_pool) override {
    native_.setNoSplit(device, private_pool);
  }
  void setUserMetadata(const std::string& metadata) override { native_.setUserMetadata(metadata); }
  std::string getUserMetadata() override { return native_.getUserMetadata(); }
#else
  virtual std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) { return {}; }
  virtual std::pair<size_t, size_t> getMemoryInfo(DeviceIndex /*device*/) { return {}; }
#endif

#if VRAMPOOL_TORCH >= 211
  caching::SnapshotInfo snapshot(MempoolId_t private_pool, bool with_traces) override {
    return native_.snapshot(private_pool, with_traces);
  }
  void recordHistory(bool enabled, caching::CreateContextFn gather, size_t most_entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    native_.recordHistory(enabled, gather, most_entries, when, clear, skipped);
  }
#else
  virtual void createOrIncrefPool(DeviceIndex, MempoolId_t, std::shared_ptr<CUDAAllocator>) {}
  virtual void setUseOnOOM(DeviceIndex, MempoolId_t, bool /*use*/) {}
#endif

#if VRAMPOOL_TORCH >= 212
  void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
    native_.attachOomRejectionObserver(std::move(observer));
  }
  std::shared_ptr<c10::GatheredContext> getContextForPointer(const void* address) override {
    return native_.getContextForPointer(address);
  }
#else
  virtual std::shared_ptr<c10::GatheredContext> getContextForPointer(const void* /*address*/) {
    return nullptr;
  }
#endif

#if VRAMPOOL_TORCH >= 213
  void markCaptureBegin(DeviceIndex device) override { native_.markCaptureBegin(device); }
  void markCaptureEnd(DeviceIndex device) override { native_.markCaptureEnd(device); }
#else
  virtual void markCaptureBegin(DeviceIndex /*device*/) {}
  virtual void markCaptureEnd(DeviceIndex /*device*/) {}
#endif

#if VRAMPOOL_TORCH >= 214
  bool supportsUserMetadata() override { return true; }
#endif

#if VRAMPOOL_TORCH >= 216
  bool isCaptureContext(DeviceIndex device) override { return native_.isCaptureContext(device); }
#endif

 protected:
  CUDAAllocator& native_;
};

}  // namespace vrampool::adapter
