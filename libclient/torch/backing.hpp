// Where a private pool's segments come from: the heap, or an allocator of the program's own.
#pragma once

#include <unordered_map>
#include <vrampool/vrampool.hpp>

#include "device.hpp"

namespace vrampool::adapter {

// Serves one private pool. PyTorch calls it under its lock for that device, unless
// `release_lock_on_cudamalloc` is set.
class Backing final : public Forwarder {
 public:
  // `own` is the program's allocator, or null.
  Backing(CUDAAllocator& native, std::shared_ptr<CUDAAllocator> own, vrampool_client* client,
          Device& device, DeviceIndex index)
      : Forwarder(own != nullptr ? *own : native),
        own_(std::move(own)),
        client_(client),
        device_(device),
        index_(index) {}
  ~Backing() override {
    const Lock lock{mutex_};
    release();
  }

  // Once it is false, no call is under way either.
  bool has_segments() const { return segment_count_ != 0; }

  void* raw_alloc(size_t bytes) override {
    return add_segment(bytes, [&](CUDAAllocator& own) { return own.raw_alloc(bytes); });
  }

  // Newer releases ask this way. PyTorch itself keeps a segment's blocks to their stream.
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    return add_segment(
        bytes, [&](CUDAAllocator& own) { return own.raw_alloc_with_stream(bytes, stream); });
  }

  // No graph replays into a segment that PyTorch frees. Releasing the graph pool lets its chunks go
  // back, and leaves the other segments as they are.
  void raw_delete(void* address) override {
    const Segment segment = segments.take(address);
    segment.backing->free(address, segment);
  }

 private:
  struct Segment {
    Backing* backing;
    size_t bytes;
    // Null for the heap.
    CUDAAllocator* own;
  };

  // Those of all backings. In a BackingScope, one gets those of its private pool on every GPU.
  class Segments {
   public:
    void add(void* address, Segment segment) {
      const Lock lock{mutex_};
      all_[address] = segment;
    }
    Segment take(void* address) {
      const Lock lock{mutex_};
      const auto entry = all_.extract(address);
      TORCH_CHECK(entry, "invalid device pointer: ", address);
      return entry.mapped();
    }

   private:
    Mutex mutex_;
    std::unordered_map<void*, Segment> all_ GUARDED_BY(mutex_);
  };

  void free(void* address, const Segment& segment) {
    const auto done = c10::make_scope_exit([this] { --segment_count_; });
    segment.own != nullptr ? segment.own->raw_delete(address)
                           : check(vrampool_free(client_, address));
    counter(segment.own) -= segment.bytes;
    const Lock lock{mutex_};
    release();
  }

  std::atomic<size_t>& counter(const CUDAAllocator* own) {
    return own != nullptr ? device_.outside : device_.untallied;
  }

  template <class FromOwn>
  void* add_segment(size_t bytes, FromOwn from_own) {
    CUDAAllocator* const own = own_ != nullptr ? own_.get() : BackingScope::programs_own();
    const size_t most = device_.most_held(client_, index_);
    if (own != nullptr &&
        bytes > most - std::min<size_t>(most, stats_of(client_, index_).held_bytes)) {
      throw PastFraction{};
    }
    counter(own) += bytes;
    auto undo = c10::make_scope_exit([&] { counter(own) -= bytes; });
    const Lock lock{mutex_};
    void* segment = own != nullptr ? from_own(*own) : from_heap(bytes, most);
    if (segment == nullptr) return nullptr;
    segments.add(segment, {this, bytes, own});
    ++segment_count_;
    undo.release();
    return segment;
  }

  void* from_heap(size_t bytes, size_t most) REQUIRES(mutex_) {
    if (graph_pool_ == 0) check(vrampool_graph_pool_create(client_, &graph_pool_));
    void* segment = nullptr;
    check(vrampool_internal_malloc(client_, graph_pool_, index_, bytes, nullptr, most, &segment,
                                   nullptr, nullptr));
    if (segment == nullptr) throw PastFraction{};
    return segment;
  }

  void release() REQUIRES(mutex_) {
    if (graph_pool_ != 0) vrampool_graph_pool_release(client_, std::exchange(graph_pool_, 0));
  }

  // Never destroyed: graphs are freed while the process exits.
  static inline Segments& segments = *new Segments;

  const std::shared_ptr<CUDAAllocator> own_;
  vrampool_client* const client_;
  Device& device_;
  const DeviceIndex index_;
  Mutex mutex_;
  vrampool_graph_pool graph_pool_ GUARDED_BY(mutex_) = 0;
  std::atomic<size_t> segment_count_ = 0;
};

}  // namespace vrampool::adapter
