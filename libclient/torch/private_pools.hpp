// PyTorch's private pools: those of CUDA graphs, MemPools and cudagraph trees.
//
// PyTorch's own allocator places their blocks, since cudagraph trees save and restore its state.
// The memory in which it places them comes from vrampool, and so is on the ledger.
#pragma once

#include <c10/cuda/CUDAFunctions.h>

#include <map>
#include <vrampool/vrampool.hpp>

#include "forwarder.hpp"
#include "locks.hpp"

namespace vrampool::adapter {

// Gives one private pool its segments, from a graph pool of the library's. PyTorch calls it under
// its lock for that device.
class Backing final : public Forwarder {
 public:
  Backing(CUDAAllocator& native, vrampool_client* client, DeviceIndex device)
      : Forwarder(native), client_(client), device_(device) {}
  ~Backing() override { release(); }

  void* raw_alloc(size_t bytes) override {
    if (graph_pool_ == 0) check(vrampool_graph_pool_create(client_, &graph_pool_));
    void* segment = nullptr;
    check(vrampool_graph_pool_malloc(client_, graph_pool_, device_, bytes, nullptr, &segment));
    return segment;
  }

  // Newer releases ask this way. PyTorch itself keeps a segment's blocks to their stream.
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t /*stream*/) override {
    return raw_alloc(bytes);
  }

  // No graph replays into a segment that PyTorch frees. Releasing the graph pool lets its chunks go
  // back, and leaves the other segments as they are.
  void raw_delete(void* segment) override {
    check(vrampool_free(client_, segment));
    release();
  }

 private:
  void release() {
    if (graph_pool_ != 0) vrampool_graph_pool_release(client_, std::exchange(graph_pool_, 0));
  }

  vrampool_client* const client_;
  const DeviceIndex device_;
  vrampool_graph_pool graph_pool_ = 0;
};

// Thread-safe.
class PrivatePools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  explicit PrivatePools(caching::CUDAAllocator& native) : native_(native) {}
  void connect(vrampool_client* client) { client_ = client; }

  bool any_open() const { return open_count_.load(std::memory_order_relaxed) != 0; }
  bool capturing() const { return captures_ != 0; }

  // A block from the private pool that is open to this thread and stream, or null if none is.
  void* allocate(DeviceIndex device, size_t bytes, cudaStream_t stream) {
    return is_routed(device, stream) ? native_.raw_alloc_with_stream(bytes, stream) : nullptr;
  }

  // `source` is the program's own allocator for the private pool, or null.
  void acquire(DeviceIndex device, MempoolId_t id, std::shared_ptr<caching::CUDAAllocator> source) {
    const Lock lock{mutex_};
    std::erase_if(known_, [](const auto& entry) { return !entry.second.exists(); });
    PrivatePool& private_pool = known_[{device, id}];
    if (!private_pool.exists() && source == nullptr) {
      private_pool.backing = source = std::make_shared<Backing>(native_, client_, device);
    }
    native_.createOrIncrefPool(device, id, std::move(source));
    ++private_pool.uses;
  }

  void release(DeviceIndex device, MempoolId_t id) {
    // PyTorch would keep the segments until it runs short itself. A neighbour may need them sooner.
    // With history on, emptying takes the GIL, so it holds no lock.
    if (drop_use(device, id)) native_.emptyCache(id);
  }

  void open(DeviceIndex device, MempoolId_t id, Filter filter) {
    // A graph opens its private pool just before its capture begins, with a filter that matches
    // nothing yet. use_mem_pool() and warm-ups match at once, and are no capture.
    const bool for_capture =
        !filter(c10::cuda::getCurrentCUDAStream(device)) ||
        c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
    // PyTorch would make the private pool with no backing. Opening it counts as the use.
    acquire(device, id, nullptr);
    const Lock lock{mutex_};
    try {
      native_.beginAllocateToPool(device, id, filter);
    } catch (...) {
      native_.releasePool(device, id);
      --known_[{device, id}].uses;
      throw;
    }
    native_.releasePool(device, id);
    open_.push_back({device, id, std::move(filter), for_capture});
    open_count_ = open_.size();
    if (for_capture) begin_capture();
  }

  void close(DeviceIndex device, MempoolId_t id) {
    const Lock lock{mutex_};
    native_.endAllocateToPool(device, id);
    const auto route = std::find_if(open_.begin(), open_.end(), [&](const Route& candidate) {
      return candidate.device == device && candidate.id == id;
    });
    if (route == open_.end()) return;
    if (route->for_capture) end_capture();
    open_.erase(route);
    open_count_ = open_.size();
  }

  // They nest. In between, the library makes no event call and unmaps nothing on any device, so the
  // stream that it is told of does not matter.
  void begin_capture() {
    const Lock lock{mutex_};
    if (captures_ == 0) check(vrampool_capture_begin(client_, 0, nullptr, 0));
    ++captures_;
  }

  void end_capture() {
    const Lock lock{mutex_};
    if (captures_ != 0 && --captures_ == 0) check(vrampool_capture_end(client_, 0, nullptr));
  }

 private:
  struct PrivatePool {
    // PyTorch keeps a private pool that nobody uses, and its backing, until the last segment is
    // free.
    bool exists() const { return uses != 0 || !backing.expired(); }

    int uses = 0;
    std::weak_ptr<caching::CUDAAllocator> backing;
  };

  struct Route {
    DeviceIndex device;
    MempoolId_t id;
    Filter filter;
    bool for_capture;
  };

  bool is_routed(DeviceIndex device, cudaStream_t stream) {
    const Lock lock{mutex_};
    return std::any_of(open_.begin(), open_.end(), [&](const Route& route) {
      return route.device == device && route.filter(stream);
    });
  }

  // True if its segments can go now.
  bool drop_use(DeviceIndex device, MempoolId_t id) {
    const Lock lock{mutex_};
    native_.releasePool(device, id);
    return --known_[{device, id}].uses == 0 && open_.empty() && !capturing();
  }

  caching::CUDAAllocator& native_;
  vrampool_client* client_ = nullptr;
  std::atomic<size_t> open_count_ = 0;
  std::atomic<int> captures_ = 0;
  // Held over the library's calls that begin and end a capture, which can wait for the GPU.
  RecursiveMutex mutex_;
  std::map<std::pair<DeviceIndex, MempoolId_t>, PrivatePool> known_ GUARDED_BY(mutex_);
  std::vector<Route> open_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::adapter
