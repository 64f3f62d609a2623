// A CUDAAllocator that passes its calls to PyTorch's own. Subclasses override what they take over.
#pragma once

#include "releases.hpp"

namespace vrampool::adapter {

class Forwarder : public Interface {
 public:
  using Interface::Interface;

  // PyTorch checks its settings against this, and libraries choose their paths by it.
  std::string name() override { return native_.name(); }
  void init(int device_count) override { native_.init(device_count); }
  bool initialized() override { return native_.initialized(); }
  void enable(bool value) override { native_.enable(value); }
  bool isEnabled() const override { return native_.isEnabled(); }

  // ---- Blocks

  c10::DataPtr allocate(size_t bytes) override { return native_.allocate(bytes); }
  using Interface::recordStream;
  void recordStream(const c10::DataPtr& pointer, c10::cuda::CUDAStream stream) override {
    native_.recordStream(pointer, stream);
  }
  void* getBaseAllocation(void* block, size_t* size) override {
    return native_.getBaseAllocation(block, size);
  }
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
  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    return native_.getDeviceStats(device);
  }
  void resetAccumulatedStats(DeviceIndex device) override { native_.resetAccumulatedStats(device); }
  void resetPeakStats(DeviceIndex device) override { native_.resetPeakStats(device); }

  // ---- Private pools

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

  // ---- History

  bool isHistoryEnabled() override { return native_.isHistoryEnabled(); }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& fields) override {
    native_.recordAnnotation(fields);
  }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    native_.attachOutOfMemoryObserver(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    native_.attachAllocatorTraceTracker(std::move(tracker));
  }
};

}  // namespace vrampool::adapter
