// PyTorch's allocator of CUDA tensors. It is compiled once for each release.
#include <pthread.h>

#include <string_view>

#include "block_allocator.hpp"
#include "loans.hpp"

namespace vrampool::adapter {
namespace {

class PoolAllocator final : public BlockAllocator {
 public:
  using BlockAllocator::BlockAllocator;

  // Called when CUDA starts. Connecting any sooner would start it for a script that has yet to
  // fork, or to set CUDA_VISIBLE_DEVICES.
  void init(int device_count) override {
    if (client_ != nullptr) return;
    vrampool_client* client = nullptr;
    require(vrampool_process_client(&client));
    TORCH_CHECK(vrampool_backend(client) == std::string_view{"cuda"},
                "The vrampool daemon had the cuda backend when PyTorch was imported, and now has "
                "another. Start the program again.");
    native_.init(device_count);
    devices_ = std::vector<Device>(device_count);
    for (DeviceIndex device = 0; device < this->device_count(); ++device) {
      devices_[device].card.connect(client, device);
      devices_[device].card.set_fraction(take_fraction_from(native_, device));
    }
    private_pools_.connect(client, devices_);
    history_.connect(client);
    refusals_.connect(client);
    only_device_ = device_count == 1;
    client_ = client;
    require(vrampool_set_oom_handler(client, &make_room, static_cast<BlockAllocator*>(this)));
  }

  void enable(bool value) override {
    TORCH_CHECK(value,
                "vrampool does not support turning the caching allocator off: tensors would "
                "be outside the pool. Run without vrampool for this.");
  }

  // ---- Other devices and processes

  void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override {
    native_.enablePeerAccess(device, owner);
    require(vrampool_enable_peer_access(client_, device, owner));
  }

  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                          cudaStream_t stream, bool peers) override {
    // Without a link, only the peer copy can stage mapped memory through the host.
    return peers || to_device == from_device
               ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }

  caching::ShareableHandle shareIpcHandle(void* address) override {
    const Block block = live_block(address);
    if (auto handle = Loans::lend(client_, block)) return *handle;
    // A MemPool can have an allocator of the program's own.
    TORCH_CHECK(block.in_private_pool, vrampool_last_error());
    return native_.shareIpcHandle(address);
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return Loans::is_ours(handle) ? loans_.borrow(client_, current_device(), handle)
                                  : native_.getIpcDevPtr(std::move(handle));
  }

  // ---- Figures

  double getMemoryFraction(DeviceIndex device) override { return checked(device).card.fraction(); }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    checked(device).card.set_fraction(fraction);
  }

  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex device) override {
    // CUDA's own error for a GPU that is not there.
    if (device >= device_count()) return Forwarder::getMemoryInfo(device);
    const Card& card = checked(device < 0 ? current_device() : device).card;
    return {card.free(), card.total()};
  }

  // cuDNN's benchmark sizes its workspace by this.
  void cacheInfo(DeviceIndex device, size_t* largest) override {
    const vrampool_stats heap = stats_of(client_, device);
    *largest = std::max<size_t>(
        {*largest, heap.largest_free_bytes, heap.idle_bytes + growth_left(device)});
  }

  std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
    std::vector<StreamSegmentSize> sizes;
    for (const vrampool_range& stretch : stretches_of(client_, device)) {
      sizes.emplace_back(static_cast<cudaStream_t>(stretch.stream), stretch.small != 0,
                         stretch.bytes);
    }
    return sizes;
  }

  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    Device& own = checked(device);
    return own.statistics.read(client_, device, native_.getDeviceStats(device), own.outside);
  }

  void resetPeakStats(DeviceIndex device) override {
    getDeviceStats(device);
    native_.resetPeakStats(device);
    devices_[device].statistics.reset_peaks(client_, device);
  }

  void resetAccumulatedStats(DeviceIndex device) override {
    getDeviceStats(device);
    native_.resetAccumulatedStats(device);
    devices_[device].statistics.reset_accumulated(client_, device);
  }

  // ---- Private pools

  void createOrIncrefPool(DeviceIndex device, MempoolId_t private_pool,
                          std::shared_ptr<CUDAAllocator> source) override {
    private_pools_.acquire(device, private_pool, std::move(source));
  }
  void beginAllocateToPool(DeviceIndex device, MempoolId_t private_pool,
                           PrivatePools::Filter filter) override {
    private_pools_.open(device, private_pool, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t private_pool) override {
    private_pools_.close(device, private_pool);
  }
  void releasePool(DeviceIndex device, MempoolId_t private_pool) override {
    private_pools_.release(device, private_pool);
  }

  void setUseOnOOM(DeviceIndex device, MempoolId_t private_pool, bool use) override {
    private_pools_.set_lends(device, private_pool, use);
  }

  void markCaptureBegin(DeviceIndex device) override {
    Forwarder::markCaptureBegin(device);
    private_pools_.begin_capture();
  }
  void markCaptureEnd(DeviceIndex device) override {
    Forwarder::markCaptureEnd(device);
    private_pools_.end_capture();
  }

  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override {
    caching::CheckpointDelta delta = native_.setCheckpointPoolState(device, std::move(state));
    for (void* address : delta.ptrs_freed) remove_private_block(address);
    std::unordered_set<size_t> restored;
    for (c10::DataPtr& pointer : delta.dataptrs_allocd) {
      TORCH_INTERNAL_ASSERT(pointer.compare_exchange_deleter(native_.raw_deleter(), &delete_block));
      restored.insert(reinterpret_cast<size_t>(pointer.get()));
    }
    // Only a snapshot has their sizes.
    for (const caching::SegmentInfo& segment : Forwarder::snapshot({}, false).segments) {
      size_t address = segment.address;
      for (const caching::BlockInfo& block : segment.blocks) {
        if (restored.contains(address)) {
          const size_t bytes = block.requested_size != 0 ? block.requested_size : block.size;
          add_private_block(reinterpret_cast<void*>(address), bytes, device);
        }
        address += block.size;
      }
    }
    return delta;
  }

  // ---- History

  caching::SnapshotInfo snapshot(MempoolId_t private_pool, bool with_traces) override {
    caching::SnapshotInfo result = Forwarder::snapshot(private_pool, with_traces);
    if (private_pool != MempoolId_t{}) return result;
    for (DeviceIndex device = 0; device < device_count(); ++device) {
      for (caching::SegmentInfo& segment : HeapView{client_, device}.segments) {
        describe_blocks(segment);
        result.segments.push_back(std::move(segment));
      }
      if (with_traces) history_.merge_into(result.device_traces.at(device), device);
    }
    HeapView::sort_by_address(result.segments);
    return result;
  }

  void recordHistory(bool enabled, caching::CreateContextFn gather, size_t most_entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    Forwarder::recordHistory(enabled, gather, most_entries, when, clear, skipped);
    history_.configure(enabled, gather, most_entries, when, clear, skipped);
  }

  void pushCompileContext(std::string& frame) override {
    Forwarder::pushCompileContext(frame);
    History::compile_contexts.push_back(frame);
  }
  void popCompileContext() override {
    Forwarder::popCompileContext();
    if (!History::compile_contexts.empty()) History::compile_contexts.pop_back();
  }

  History::Context getContextForPointer(const void* address) override {
    History::Context context = history_.context_of(address);
    return context != nullptr ? context : Forwarder::getContextForPointer(address);
  }

 private:
  void describe_blocks(caching::SegmentInfo& segment) {
    size_t address = segment.address;
    for (caching::BlockInfo& block : segment.blocks) {
      auto* begin = reinterpret_cast<void*>(std::exchange(address, address + block.size));
      if (!block.active) continue;
      // A pending block is not found, nor one that other code took from the process's client.
      const auto live = find_in_heap(client_, begin);
      block.requested_size = live ? live->bytes : block.size;
      block.context_when_allocated = history_.context_of(begin);
      segment.requested_size += block.requested_size;
    }
  }

  Loans loans_;
};

// Never destroyed: tensors are freed while the process exits.
PoolAllocator* installed = nullptr;

}  // namespace

void delete_block(void* address) { installed->raw_delete(address); }

extern "C" {

// Null, or why it cannot be installed.
VRAMPOOL_API const char* vrampool_adapter_install() {
  caching::CUDAAllocator& native = *caching::get();
  if (native.initialized()) {
    return "CUDA has started already, so some tensors may be outside the pool. Call "
           "vrampool.torch.enable() before the first use of CUDA, or use `vrampool run`.";
  }
  if (native.name() != "native") {
    return "PyTorch's CUDA allocator has been replaced already. Take `backend` out of "
           "PYTORCH_ALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF, and install no pluggable allocator.";
  }
  CacheOnly::install();
  installed = new PoolAllocator{native};
  pthread_atfork(nullptr, nullptr, [] { installed->note_fork(); });
  caching::allocator = installed;
  // Newer releases register their own with a priority, and ignore a lower one in silence.
  c10::SetAllocator(c10::kCUDA, installed, /*priority=*/UINT8_MAX);
  return nullptr;
}

// Null, or what has failed, which lasts until the thread's next call.
VRAMPOOL_API const char* vrampool_adapter_room(int device, size_t* free, size_t* total) try {
  std::tie(*free, *total) = installed->getMemoryInfo(static_cast<DeviceIndex>(device));
  return nullptr;
} catch (const std::exception& failure) {
  static thread_local std::string message;
  message = failure.what();
  return message.c_str();
}

VRAMPOOL_API void vrampool_adapter_hint_step() { installed->hint_step(); }
VRAMPOOL_API void vrampool_adapter_settle_step() { installed->settle_step(); }
}

}  // namespace vrampool::adapter
