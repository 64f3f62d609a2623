// The part of the CUDA adapter that hands out blocks, takes them back, and runs out of memory.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/ScopeExit.h>

#include "errors.hpp"
#include "history.hpp"
#include "private_blocks.hpp"
#include "private_pools.hpp"
#include "statistics.hpp"
#include "step_hint.hpp"

namespace vrampool::adapter {

using c10::CachingAllocator::format_size;

// One deleter for every block, as cudagraph trees compare them.
void delete_block(void* address);

class BlockAllocator : public Forwarder {
 public:
  using Forwarder::Forwarder;

  c10::DataPtr allocate(size_t bytes) final {
    const DeviceIndex device = current_device();
    void* block = take(device, bytes, introduce(c10::cuda::getCurrentCUDAStream(device)));
    return {block, block, &delete_block, c10::Device{c10::kCUDA, device}};
  }

  void* raw_alloc(size_t bytes) final { return allocate(bytes).release_context(); }

  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) final {
    const DeviceIndex device = current_device();
    // Nothing says whose stream it is, unless it is the current one.
    const auto current = c10::cuda::getCurrentCUDAStream(device);
    introduce(stream == current.stream() ? current
                                         : c10::cuda::getStreamFromExternal(stream, device));
    return take(device, bytes, stream);
  }

  void raw_delete(void* address) final {
    if (address == nullptr) return;
    const vrampool_status status =
        watched() ? VRAMPOOL_ERROR_NOT_FOUND
                  : vrampool_internal_try_free(client_, address, note<&Tally::remove>, this);
    if (status == VRAMPOOL_ERROR_NOT_FOUND) [[unlikely]] {
      return delete_slowly(address);
    }
    require(status);
  }

  c10::DeleterFnPtr raw_deleter() const final { return &delete_block; }

  using Forwarder::recordStream;
  void recordStream(const c10::DataPtr& pointer, c10::cuda::CUDAStream stream) final {
    // Memory from elsewhere, such as another process, is its owner's to keep safe.
    if (pointer.get() == nullptr || pointer.get_deleter() != &delete_block) return;
    if (inherited_ || !private_blocks_.find(pointer.get())) {
      return require(
          vrampool_record_stream(client_, pointer.get(), stream.device_index(), introduce(stream)));
    }
    // PyTorch's allocator ignores a pointer that has another's deleter.
    c10::DataPtr disguised{pointer.get(), pointer.get(), native_.raw_deleter(), pointer.device()};
    const auto keep = c10::make_scope_exit([&] { disguised.release_context(); });
    native_.recordStream(disguised, stream);
  }

  void* getBaseAllocation(void* address, size_t* size) final {
    const Block block = live_block(address);
    if (block.in_private_pool) return native_.getBaseAllocation(address, size);
    if (size != nullptr) *size = rounded(block.bytes);
    return address;
  }

  void emptyCache(MempoolId_t private_pool) final {
    native_.emptyCache(private_pool);
    if (private_pool != MempoolId_t{}) return;
    for (DeviceIndex device = 0; device < device_count(); ++device) {
      require(vrampool_trim(client_, device));
    }
  }

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    native_.attachOutOfMemoryObserver(observer);
    const Lock lock{observers_mutex_};
    observers_.push_back(std::move(observer));
  }

  void hint_step() { step_hint_.give(client_); }
  void settle_step() { step_hint_.settle(client_); }
  void note_fork() { inherited_ = client_ != nullptr; }

 protected:
  struct Device {
    // By set_per_process_memory_fraction().
    std::atomic<size_t> allowed = SIZE_MAX;
    Statistics statistics;
  };

  DeviceIndex device_count() const { return static_cast<DeviceIndex>(devices_.size()); }
  DeviceIndex current_device() const {
    return only_device_ ? DeviceIndex{0} : c10::cuda::current_device();
  }

  // A warm call counts its block with the lock that the heap has taken anyway.
  template <auto change>
  static void note(void* self, int device, size_t bytes) {
    auto& statistics = static_cast<BlockAllocator*>(self)->devices_[device].statistics;
    (statistics.tally_under_lock().*change)(bytes);
  }

  template <auto change>
  void count(const Block& block) {
    devices_[block.device].statistics.with_tally(
        client_, block.device, [&](Tally& tally) { (tally.*change)(block.bytes); });
  }

  Block live_block(void* address) {
    // The heap first: it throws in a forked child, where the other's lock may be held.
    auto block = find_in_heap(client_, address);
    if (!block) block = private_blocks_.find(address);
    TORCH_CHECK(block, "invalid device pointer: ", address);
    return *block;
  }

  void add_private_block(void* address, size_t bytes, DeviceIndex device) {
    const Block block{address, bytes, device, /*in_private_pool=*/true};
    private_blocks_.add(block);
    count<&Tally::add>(block);
  }

  // False if it is not one.
  bool remove_private_block(void* address) {
    const auto block = private_blocks_.remove(address);
    if (block) count<&Tally::remove>(*block);
    return block.has_value();
  }

  // The library's handler for a refusal. PyTorch may be able to let go of dead private pools, and
  // of tensors that it sent.
  static int make_room(void* allocator, int device) try {
    auto& self = *static_cast<BlockAllocator*>(allocator);
    if (self.private_pools_.any_open() || self.private_pools_.capturing()) return 0;
    const uint64_t live = stats_of(self.client_, device).live_bytes;
    for (const std::string& key : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
      c10::FreeCudaMemoryCallbacksRegistry()->Create(key)->Execute();
    }
    self.native_.emptyCache({});
    if (stats_of(self.client_, device).live_bytes >= live) return 0;
    ++self.devices_[device].statistics.retries;
    return 1;
  } catch (const std::exception& failure) {
    TORCH_WARN("vrampool could not empty PyTorch's caches: ", failure.what());
    return 0;
  }

  vrampool_client* client_ = nullptr;
  bool only_device_ = false;
  std::atomic<bool> capped_ = false;
  StepHint step_hint_;
  PrivateBlocks private_blocks_;
  PrivatePools private_pools_{native_};
  History history_{native_};
  std::vector<Device> devices_;

 private:
  // Whether the history, the profiler or the stream sanitizer wants to hear of each block.
  bool watched() const {
    return history_.enabled() || c10::impl::GPUTrace::haveState || c10::memoryProfilingEnabled();
  }

  // PyTorch never destroys its own streams. An ExternalStream, whose id is its handle, can go at
  // any time.
  cudaStream_t introduce(c10::cuda::CUDAStream stream) {
    cudaStream_t handle = stream.stream();
    if (handle != nullptr && stream.id() == reinterpret_cast<intptr_t>(handle) &&
        client_ != nullptr) [[unlikely]] {
      require(vrampool_external_stream(client_, stream.device_index(), handle));
    }
    return handle;
  }

  void* take(DeviceIndex device, size_t bytes, cudaStream_t stream) {
    if (bytes == 0) return nullptr;
    step_hint_.before_allocation(client_, bytes);
    if (private_pools_.any_open() || capped_.load(std::memory_order_relaxed) || watched())
        [[unlikely]] {
      return take_slowly(device, bytes, stream);
    }
    void* address = nullptr;
    const vrampool_status status =
        vrampool_internal_malloc(client_, device, bytes, stream, &address, note<&Tally::add>, this);
    if (status != VRAMPOOL_OK) [[unlikely]] {
      refuse(Exception{status}, device, bytes, stream);
    }
    return address;
  }

  [[gnu::noinline]] void* take_slowly(DeviceIndex device, size_t bytes, cudaStream_t stream) try {
    if (void* address = private_pools_.allocate(device, bytes, stream)) {
      add_private_block(address, bytes, device);
      return address;
    }
    const History::Context context = history_.gather(History::When::STATE);
    const Block block{take_within_fraction(device, bytes, stream), bytes, device};
    count<&Tally::add>(block);
    if (history_.enabled()) history_.allocated(block, stream, context);
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)
          ->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(block.address));
    }
    report_to_profiler(block, 1);
    return block.address;
  } catch (const Exception& refusal) {
    refuse(refusal, device, bytes, stream);
  }

  void* take_within_fraction(DeviceIndex device, size_t bytes, cudaStream_t stream) {
    const size_t allowed = capped_ ? devices_[device].allowed.load() : SIZE_MAX;
    const auto within = [&] {
      return allowed == SIZE_MAX || stats_of(client_, device).held_bytes <= allowed;
    };
    const size_t live = allowed == SIZE_MAX ? 0 : stats_of(client_, device).live_bytes;
    if (live <= allowed && bytes <= allowed - live) {
      void* address = nullptr;
      // It counts only once it is known to stay.
      const auto uncounted = [](void*, int, size_t) {};
      check(vrampool_internal_malloc(client_, device, bytes, stream, &address, uncounted, nullptr));
      if (!within()) vrampool_trim(client_, device);
      if (within()) return address;
      vrampool_free(client_, address);
      vrampool_trim(client_, device);
    }
    fail(
        device, bytes, stream,
        c10::str("This process has ", format_size(live), " live on GPU ", int{device}, ", and ",
                 format_size(allowed), " allowed by torch.cuda.set_per_process_memory_fraction(). ",
                 "Raise the fraction, or use less."));
  }

  [[noreturn, gnu::noinline]] void refuse(const Exception& refusal, DeviceIndex device,
                                          size_t bytes, cudaStream_t stream) {
    TORCH_CHECK(client_ != nullptr, "CUDA has not started. Call torch.cuda.init() first.");
    if (refusal.status() != VRAMPOOL_ERROR_OUT_OF_MEMORY) {
      throw_failure(refusal.status(), refusal.what());
    }
    fail(device, bytes, stream, refusal.what());
  }

  [[noreturn]] void fail(DeviceIndex device, size_t bytes, cudaStream_t stream,
                         const std::string& reason) {
    ++devices_[device].statistics.failures;
    size_t free = 0;
    size_t total = 0;
    vrampool_get_room(client_, device, &free, &total);
    const vrampool_stats heap = stats_of(client_, device);
    history_.note(History::Action::OOM, device, free, bytes, stream);
    c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(bytes), heap.live_bytes, heap.held_bytes,
                                     c10::Device{c10::kCUDA, device});
    for (const auto& observer : observers()) observer(device, bytes, total, free);
    // Batch-size finders look for these first words.
    C10_THROW_ERROR(OutOfMemoryError, c10::str("CUDA out of memory. Tried to allocate ",
                                               format_size(bytes), ". ", reason));
  }

  // A copy, so that they run with no lock held.
  std::vector<caching::OutOfMemoryObserver> observers() {
    const Lock lock{observers_mutex_};
    return observers_;
  }

  [[gnu::noinline]] void delete_slowly(void* address) {
    // A forked child frees nothing, and takes no lock that the fork could have left held.
    if (inherited_) return;
    if (remove_private_block(address)) return native_.raw_delete(address);
    const Block block = live_block(address);
    // Before the free, after which another thread could be given the same address.
    count<&Tally::remove>(block);
    report_free(block);
    require(vrampool_free(client_, address));
  }

  void report_free(Block block) {
    if (history_.enabled()) history_.freed(block);
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)
          ->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(block.address));
    }
    report_to_profiler(block, -1);
  }

  void report_to_profiler(Block block, int sign) {
    if (!c10::memoryProfilingEnabled()) return;
    const DeviceIndex device = block.device;
    c10::reportMemoryUsageToProfiler(
        block.address, sign * static_cast<int64_t>(rounded(block.bytes)),
        devices_[device].statistics.tally(client_, device).rounded[all_sizes].current,
        stats_of(client_, device).held_bytes, c10::Device{c10::kCUDA, device});
  }

  bool inherited_ = false;
  Mutex observers_mutex_;
  std::vector<caching::OutOfMemoryObserver> observers_ GUARDED_BY(observers_mutex_);
};

}  // namespace vrampool::adapter
