// A CUDAAllocator that passes its calls to PyTorch's own. Subclasses override what they take over.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

// Each minor release of PyTorch adds virtual functions.
#define VRAMPOOL_TORCH (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)

namespace vrampool::adapter {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

class Forwarder : public caching::CUDAAllocator {
 public:
  explicit Forwarder(CUDAAllocator& native) : native_(native) {}

  // PyTorch checks its settings against this, and libraries choose their paths by it.
  std::string name() override { return native_.name(); }
  void init(int device_count) override { native_.init(device_count); }
  bool initialized() override { return native_.initialized(); }
  void enable(bool value) override { native_.enable(value); }
  bool isEnabled() const override { return native_.isEnabled(); }

  // ---- Blocks

  c10::DataPtr allocate(size_t bytes) override { return native_.allocate(bytes); }
  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& pointer, c10::cuda::CUDAStream stream) override {
    native_.recordStream(pointer, stream);
  }
  void* getBaseAllocation(void* block, size_t* size) override {
    return native_.getBaseAllocation(block, size);
  }
  void emptyCache(MempoolId_t private_pool) override { native_.emptyCache(private_pool); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    native_.copy_data(to, from, bytes);
  }

  // ---- Other devices and processes

  void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override {
    native_.enablePeerAccess(device, owner);
  }
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                          cudaStream_t stream, bool peers) override {
    return native_.memcpyAsync(to, to_device, from, from_device, bytes, stream, peers);
  }
  caching::ShareableHandle shareIpcHandle(void* block) override {
    return native_.shareIpcHandle(block);
  }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return native_.getIpcDevPtr(std::move(handle));
  }

  // ---- Figures

  double getMemoryFraction(DeviceIndex device) override {
    return native_.getMemoryFraction(device);
  }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    native_.setMemoryFraction(fraction, device);
  }
  void cacheInfo(DeviceIndex device, size_t* largest) override {
    native_.cacheInfo(device, largest);
  }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
    return native_.getExpandableSegmentSizes(device);
  }
  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    return native_.getDeviceStats(device);
  }
  void resetAccumulatedStats(DeviceIndex device) override { native_.resetAccumulatedStats(device); }
  void resetPeakStats(DeviceIndex device) override { native_.resetPeakStats(device); }

  // ---- Private pools

  void createOrIncrefPool(DeviceIndex device, MempoolId_t private_pool,
                          std::shared_ptr<CUDAAllocator> source) override {
    native_.createOrIncrefPool(device, private_pool, std::move(source));
  }
  void beginAllocateToPool(DeviceIndex device, MempoolId_t private_pool,
                           std::function<bool(cudaStream_t)> filter) override {
    native_.beginAllocateToPool(device, private_pool, std::move(filter));
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t private_pool) override {
    native_.endAllocateToPool(device, private_pool);
  }
  void releasePool(DeviceIndex device, MempoolId_t private_pool) override {
    native_.releasePool(device, private_pool);
  }
  int getPoolUseCount(DeviceIndex device, MempoolId_t private_pool) override {
    return native_.getPoolUseCount(device, private_pool);
  }
  void setNoSplit(DeviceIndex device, MempoolId_t private_pool) override {
    native_.setNoSplit(device, private_pool);
  }
  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t private_pool,
                                const std::unordered_set<void*>& expected) override {
    return native_.checkPoolLiveAllocations(device, private_pool, expected);
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                              MempoolId_t private_pool) override {
    return native_.getCheckpointState(device, private_pool);
  }
  caching::CheckpointDelta setCheckpointPoolState(
      DeviceIndex device, std::shared_ptr<caching::AllocatorState> state) override {
    return native_.setCheckpointPoolState(device, std::move(state));
  }
#if VRAMPOOL_TORCH >= 213
  void markCaptureBegin(DeviceIndex device) override { native_.markCaptureBegin(device); }
  void markCaptureEnd(DeviceIndex device) override { native_.markCaptureEnd(device); }
#endif
#if VRAMPOOL_TORCH >= 216
  bool isCaptureContext(DeviceIndex device) override { return native_.isCaptureContext(device); }
#endif

  // ---- History

  caching::SnapshotInfo snapshot(MempoolId_t private_pool, bool with_traces) override {
    return native_.snapshot(private_pool, with_traces);
  }
  bool isHistoryEnabled() override { return native_.isHistoryEnabled(); }
  void recordHistory(bool enabled, caching::CreateContextFn gather, size_t most_entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    native_.recordHistory(enabled, gather, most_entries, when, clear, skipped);
  }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& fields) override {
    native_.recordAnnotation(fields);
  }
  void setUserMetadata(const std::string& metadata) override { native_.setUserMetadata(metadata); }
  std::string getUserMetadata() override { return native_.getUserMetadata(); }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    native_.attachOutOfMemoryObserver(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    native_.attachAllocatorTraceTracker(std::move(tracker));
  }
#if VRAMPOOL_TORCH >= 212
  void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
    native_.attachOomRejectionObserver(std::move(observer));
  }
#endif

 protected:
  CUDAAllocator& native_;
};

}  // namespace vrampool::adapter
