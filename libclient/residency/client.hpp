// What stands behind a vrampool_client: a connection, and a heap for each device.
#pragma once

#include <set>

#include "base/mutex.hpp"
#include "libclient/link/connection.hpp"
#include "libclient/residency/pauser.hpp"
#include "libclient/residency/reclaimer.hpp"
#include "libclient/residency/recorder.hpp"

namespace vrampool {

// Thread-safe.
class PoolClient {
 public:
  PoolClient(std::unique_ptr<Connection> connection, std::unique_ptr<Gate> gate);
  ~PoolClient();

  Connection& connection() const { return *connection_; }
  Gate& gate() const { return *gate_; }
  bool inherited() const { return fork_depth != born_at_depth_; }
  int device_count() const { return static_cast<int>(heaps_.size()); }
  Result<DeviceHeap*> heap_of(int device);

  // The fast path. 0 means: try allocate().
  template <class Then = NothingMore>
  Address try_allocate(int device, Bytes size, void* stream, Then then = {}) {
    if (static_cast<size_t>(device) >= heaps_.size() || size.count() - 1 >= max_size.count() ||
        capturing_.load(std::memory_order_relaxed) || recorder_) [[unlikely]] {
      return 0;
    }
    meet(device, stream);
    return heaps_[device]->try_allocate(size, {stream_of(stream)}, then);
  }
  // 0 if the heap would have to hold more than `most_held`.
  Result<Address> allocate(int device, Bytes size, void* stream, GraphPoolId graph_pool,
                           Bytes most_held);
  // Called with the device when the pool refuses a block. It says whether it has freed any.
  using OomHandler = std::function<bool(int)>;
  void set_oom_handler(OomHandler handler);

  // False if the block is unknown.
  bool free(Address block) {
    if (recorder_) [[unlikely]] {
      recorder_->freeing(block);
    }
    return likely_heap(block).free(block) || free_on_any(block);
  }
  // Frees a marked block if the first heap that is asked has it. `before` gets its device and size,
  // under that heap's lock.
  template <class Before>
  bool try_free_marked(Address address, Before before) {
    const int device = likely_device(address).load(std::memory_order_relaxed);
    return !recorder_ && heaps_[device]->free(address, [&](LiveBlock block) {
      if (block.marked) before(device, block.size);
      return block.marked;
    });
  }
  // With its device.
  std::optional<std::pair<int, LiveBlock>> find(Address block);
  Error unknown_block(Address block) const;

  Result<> record_stream(Address block, int device, void* stream);
  Result<> forget_stream(int device, void* stream);
  Result<> note_external_stream(int device, void* stream);
  Result<> step();
  Result<> pause();
  // How much more the job can have without a neighbour's loss, and the most it can hold.
  Result<std::pair<Bytes, Bytes>> room(int device);

  GraphPoolId create_graph_pool();
  Result<> release_graph_pool(GraphPoolId graph_pool);
  Result<> begin_capture(int device, void* stream, GraphPoolId graph_pool);
  Result<> end_capture(int device, void* stream);

 private:
  struct Capture {
    void* handle;
    GraphPoolId graph_pool;
  };

  Stream stream_of(void* handle) const {
    const auto value = reinterpret_cast<uintptr_t>(handle);
    // 1 is CU_STREAM_LEGACY, and 2 CU_STREAM_PER_THREAD.
    if (value - 1 < 2 && is_cuda_) [[unlikely]] {
      return value == 1 ? Stream::legacy : this_threads_stream();
    }
    return Stream{value};
  }

  void meet(int device, void* stream) {
    if (stream != nullptr && has_externals_.load(std::memory_order_relaxed)) [[unlikely]] {
      heaps_[device]->fences().meet({device, stream_of(stream)});
    }
  }

  // The device of the last block that was freed in the same 64 MiB of addresses. With it, a free
  // takes no other device's lock.
  std::atomic<uint8_t>& likely_device(Address block) {
    return likely_devices_[(block >> 26) % likely_devices_.size()];
  }
  DeviceHeap& likely_heap(Address block) {
    return *heaps_[likely_device(block).load(std::memory_order_relaxed)];
  }

  Address allocate_past_floor(int device, Bytes size, LaneKey key);
  bool take_yield() { return !capturing_ && connection_->terms().take_yield(); }
  void end_step(wire::StepT step);
  bool make_room(int device);
  Result<> link_devices_in_use(int device);
  bool free_on_any(Address block);
  Result<> check_graph_pool(GraphPoolId graph_pool) const REQUIRES(graphs_mutex_);
  Result<GraphPoolId> graph_pool_for(int device, void* stream) EXCLUDES(graphs_mutex_);

  const uint32_t born_at_depth_ = fork_depth;
  // In this order: the threads stop, then the heaps unmap, then the lease is let go.
  const std::unique_ptr<Gate> gate_;
  const std::unique_ptr<Connection> connection_;
  const bool is_cuda_;
  const std::unique_ptr<Recorder> recorder_ = Recorder::from_environment();
  std::vector<std::unique_ptr<DeviceHeap>> heaps_;
  std::atomic<bool> capturing_ = false;
  std::atomic<bool> has_externals_ = false;
  std::optional<Reclaimer> reclaimer_;
  std::optional<Pauser> pauser_;

  Mutex oom_handler_mutex_;
  OomHandler oom_handler_ GUARDED_BY(oom_handler_mutex_);

  Mutex links_mutex_;
  // The devices that were in use when they were last given access to each other.
  std::vector<int> linked_ GUARDED_BY(links_mutex_);

  Mutex graphs_mutex_;
  uint64_t last_graph_pool_ GUARDED_BY(graphs_mutex_) = 0;
  std::set<GraphPoolId> graph_pools_ GUARDED_BY(graphs_mutex_);
  std::map<StreamUse, Capture> captures_ GUARDED_BY(graphs_mutex_);

  std::array<std::atomic<uint8_t>, 1 << 16> likely_devices_{};
};

}  // namespace vrampool
