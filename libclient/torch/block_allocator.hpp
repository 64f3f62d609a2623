// The part of the CUDA adapter that hands out blocks and takes them back.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/ScopeExit.h>

#include "errors.hpp"
#include "history.hpp"
#include "private_blocks.hpp"
#include "private_pools.hpp"
#include "refusals.hpp"
#include "step_hint.hpp"

namespace vrampool::adapter {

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
    if (stream != nullptr) {
      // Nothing says whose stream it is, unless it is the current one.
      const auto current = c10::cuda::getCurrentCUDAStream(device);
      introduce(stream == current.stream() ? current
                                           : c10::cuda::getStreamFromExternal(stream, device));
    }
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
    devices_[pointer.device().index()].has_recorded_private_blocks = true;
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
    private_pools_.empty(private_pool);
    if (private_pool != MempoolId_t{}) return;
    for (DeviceIndex device = 0; device < device_count(); ++device) {
      require(vrampool_trim(client_, device));
      if (history_.enabled()) history_.trimmed(device);
    }
  }

  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    refusals_.attach(std::move(observer));
  }

  void hint_step() { step_hint_.give(client_); }
  void settle_step() { step_hint_.settle(client_); }
  void note_fork() { inherited_ = client_ != nullptr; }

 protected:
  DeviceIndex device_count() const { return static_cast<DeviceIndex>(devices_.size()); }
  Device& checked(DeviceIndex device) {
    TORCH_CHECK(0 <= device && device < device_count(), "Invalid device argument ", int{device},
                ": did you call init?");
    return devices_[device];
  }
  DeviceIndex current_device() const {
    return only_device_ ? DeviceIndex{0} : c10::cuda::current_device();
  }

  // A warm call counts its block with the lock that the heap has taken anyway.
  template <auto change>
  static void note(void* self, int device, size_t bytes) {
    auto& statistics = static_cast<BlockAllocator*>(self)->devices_[device].statistics;
    (statistics.tally_under_lock().*change)(bytes);
  }

  // `sign` is 1 for a block that comes, and -1 for one that goes.
  void count(const Block& block, int sign) {
    const auto change = [&](Tally& tally, size_t /*live*/) {
      sign > 0 ? tally.add(block.bytes) : tally.remove(block.bytes);
      if (block.in_private_pool)
        tally.requested_in_private_pools += sign * static_cast<int64_t>(block.bytes);
    };
    devices_[block.device].statistics.with_tally(client_, block.device, change);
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
    count(block, 1);
  }

  // False if it is not one.
  bool remove_private_block(void* address) {
    const auto block = private_blocks_.remove(address);
    if (block) count(*block, -1);
    return block.has_value();
  }

  // By how much the heap can grow, on its card and within the fraction.
  size_t growth_left(DeviceIndex device) {
    const size_t most = devices_[device].most_held(client_, device);
    return std::min(devices_[device].card.free(),
                    most - std::min<size_t>(most, stats_of(client_, device).held_bytes));
  }

  // The library's handler for a refusal. PyTorch may be able to let go of dead private pools, and
  // of tensors that it sent.
  static int make_room(void* allocator, int device) try {
    auto& self = *static_cast<BlockAllocator*>(allocator);
    if (!self.private_pools_.at_rest()) return 0;
    const uint64_t live = stats_of(self.client_, device).live_bytes;
    free_received_tensors();
    self.private_pools_.empty({});
    if (stats_of(self.client_, device).live_bytes >= live) return 0;
    ++self.devices_[device].statistics.retries;
    return 1;
  } catch (const std::exception& failure) {
    TORCH_WARN("vrampool could not empty PyTorch's caches: ", failure.what());
    return 0;
  }

  vrampool_client* client_ = nullptr;
  bool only_device_ = false;
  StepHint step_hint_;
  PrivateBlocks private_blocks_;
  PrivatePools private_pools_{native_};
  History history_{native_};
  Refusals refusals_{history_};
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

  // Those that the process has sent and dropped, and that their receivers are done with.
  static void free_received_tensors() {
    for (const std::string& key : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
      c10::FreeCudaMemoryCallbacksRegistry()->Create(key)->Execute();
    }
  }

  void* take(DeviceIndex device, size_t bytes, cudaStream_t stream) {
    if (bytes == 0) return nullptr;
    step_hint_.before_allocation(client_, bytes);
    if (private_pools_.any_open() || watched()) [[unlikely]] {
      return take_slowly({device, bytes, stream}, /*missed=*/false);
    }
    void* address = try_cache({device, bytes, stream});
    return address != nullptr ? address : take_slowly({device, bytes, stream}, /*missed=*/true);
  }

  void* try_cache(const Refusals::Request& request) {
    return vrampool_internal_try_malloc(client_, request.device, request.bytes, request.stream,
                                        note<&Tally::add>, this);
  }

  // `missed`: the cache has been tried.
  [[gnu::noinline]] void* take_slowly(const Refusals::Request& request, bool missed) {
    TORCH_CHECK(client_ != nullptr, "CUDA has not started. Call torch.cuda.init() first.");
    // It throws in a forked child, where any lock here may be held.
    if (inherited_) require(vrampool_step(client_));
    Device& device = devices_[request.device];
    try {
      const Block block = place(request, missed);
      if (block.in_private_pool) add_private_block(block.address, block.bytes, block.device);
      return block.address;
    } catch (const PastFraction&) {
      refusals_.raise(device, request, "");
    } catch (const Exception& refusal) {
      if (refusal.status() != VRAMPOOL_ERROR_OUT_OF_MEMORY) {
        throw_failure(refusal.status(), refusal.what());
      }
      refusals_.raise(device, request, refusal.what());
    } catch (const c10::OutOfMemoryError&) {
      // From a MemPool with an allocator of the program's own.
      refusals_.tell_observers(device.card, request);
      throw;
    }
  }

  Block place(const Refusals::Request& request, bool missed) {
    const auto [device, bytes, stream] = request;
    if (void* address = missed ? nullptr : private_pools_.allocate(device, bytes, stream)) {
      return {address, bytes, device, /*in_private_pool=*/true};
    }
    const History::Context context = history_.gather(History::When::STATE);
    Block block{missed ? nullptr : try_cache(request), bytes, device};
    if (block.address == nullptr) block = grow(request);
    if (!block.in_private_pool) report_allocation(block, stream, context);
    return block;
  }

  // The process's own memory comes before a neighbour's, and before any wait.
  Block grow(const Refusals::Request& request) {
    const auto [device, bytes, stream] = request;
    free_received_tensors();
    if (private_pools_.could_make_room(device) && is_short_of(device, bytes)) {
      if (void* lent = private_pools_.borrow(device, bytes, stream)) {
        return {lent, bytes, device, /*in_private_pool=*/true};
      }
      if (private_pools_.at_rest()) private_pools_.empty({});
    }
    const size_t most_held = devices_[device].most_held(client_, device);
    const auto passing =
        devices_[device].in_passing(std::min(bytes, devices_[device].card.total()));
    void* address = nullptr;
    check(vrampool_internal_malloc(client_, 0, device, bytes, stream, most_held, &address,
                                   note<&Tally::add>, this));
    if (address == nullptr) throw PastFraction{};
    return {address, bytes, device};
  }

  bool is_short_of(DeviceIndex device, size_t bytes) {
    return bytes > stats_of(client_, device).largest_free_bytes && bytes > growth_left(device);
  }

  void report_allocation(Block block, cudaStream_t stream, const History::Context& context) {
    if (history_.enabled()) history_.allocated(block, stream, context);
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)
          ->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(block.address));
    }
    report_to_profiler(block, 1);
  }

  [[gnu::noinline]] void delete_slowly(void* address) {
    // A forked child frees nothing, and takes no lock that the fork could have left held.
    if (inherited_) return;
    if (remove_private_block(address)) return native_.raw_delete(address);
    const Block block = live_block(address);
    // Before the free, after which another thread could be given the same address.
    const auto passing = devices_[block.device].in_passing(block.bytes);
    count(block, -1);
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
};

}  // namespace vrampool::adapter
