// PyTorch's private pools: those of CUDA graphs, MemPools and cudagraph trees.
//
// PyTorch's own allocator places their blocks, since cudagraph trees save and restore its state.
// The memory in which it places them comes from vrampool, and so is on the ledger.
#pragma once

#include <c10/cuda/CUDAFunctions.h>

#include <map>
#include <span>
#include <vrampool/vrampool.hpp>

#include "backing.hpp"
#include "cache_only.hpp"

namespace vrampool::adapter {

// Thread-safe.
class PrivatePools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  explicit PrivatePools(caching::CUDAAllocator& native) : native_(native) {}
  void connect(vrampool_client* client, std::span<Device> devices) {
    client_ = client;
    devices_ = devices;
  }

  bool any_open() const { return open_count_.load(std::memory_order_relaxed) != 0; }
  bool capturing() const { return captures_ != 0; }
  bool at_rest() const { return !any_open() && !capturing(); }

  // A block from the private pool that is open to this thread and stream, or null if none is.
  void* allocate(DeviceIndex device, size_t bytes, cudaStream_t stream) {
    const auto routed = route_of(device, stream);
    if (!routed) return nullptr;
    make_backings_count();
    const BackingScope scope{routed->id, routed->backing.get()};
    return native_.raw_alloc_with_stream(bytes, stream);
  }

  // Frees the empty segments of one that has no user or, with no id, of all such. With history on
  // it takes the GIL, so it holds no lock.
  void empty(MempoolId_t id) {
    if (pools_know_their_backing) return empty_cache(native_, id);
    for (const Backed& each : unused(id)) {
      const BackingScope scope{each.id, each.backing.get()};
      empty_cache(native_, each.id);
    }
  }

  // MemPool(use_on_oom=True): its free blocks serve the rest of the program when memory is short.
  void set_lends(DeviceIndex device, MempoolId_t id, bool lends) {
    const Lock lock{mutex_};
    known_[{device, id}].lends = lends;
  }

  // Whether any lends, or has segments and no user.
  bool could_make_room(DeviceIndex device) {
    const Lock lock{mutex_};
    return std::ranges::any_of(known_, [&](const auto& entry) {
      const PrivatePool& each = entry.second;
      return entry.first.first == device && each.exists() && (each.lends || each.uses == 0);
    });
  }

  // A free block of one that lends, or null.
  void* borrow(DeviceIndex device, size_t bytes, cudaStream_t stream) {
    collect_recorded_blocks(device);
    const auto reset = c10::make_scope_exit([] { borrowing_from = {}; });
    while (begin_borrowing(device)) {
      const auto end = c10::make_scope_exit([&] { end_borrowing(device); });
      if (void* block = CacheOnly::allocate(native_, bytes, stream)) return block;
    }
    return nullptr;
  }

  // `source` is the program's own allocator for the private pool, or null.
  void acquire(DeviceIndex device, MempoolId_t id, std::shared_ptr<caching::CUDAAllocator> source) {
    const Lock lock{mutex_};
    std::erase_if(known_, [](const auto& entry) { return !entry.second.exists(); });
    PrivatePool& private_pool = known_[{device, id}];
    if (!private_pool.exists()) {
      source = private_pool.backing =
          std::make_shared<Backing>(native_, source, client_, devices_[device], device);
    }
    add_use(native_, device, id, source);
    ++private_pool.uses;
  }

  void release(DeviceIndex device, MempoolId_t id) {
    // PyTorch would keep the segments until it runs short itself. A neighbour may need them sooner.
    if (drop_use(device, id)) empty(id);
  }

  void open(DeviceIndex device, MempoolId_t id, Filter filter) {
    // A graph opens its private pool just before its capture begins, with a filter that matches
    // nothing yet. use_mem_pool() and warm-ups match at once, and are no capture.
    const bool for_capture =
        !filter(c10::cuda::getCurrentCUDAStream(device)) ||
        c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
    collect_recorded_blocks(device);
    const Lock lock{mutex_};
    // A borrower that is under way then finds nothing.
    if (const auto route = find(device, id); route != open_.end() && route->borrowers != 0) {
      close(device, id);
    }
    add({device, id, std::move(filter), for_capture});
  }

  void close(DeviceIndex device, MempoolId_t id) {
    const Lock lock{mutex_};
    native_.endAllocateToPool(device, id);
    const auto route = find(device, id);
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
    bool exists() const { return uses != 0 || (backing != nullptr && backing->has_segments()); }

    int uses = 0;
    bool lends = false;
    std::shared_ptr<Backing> backing;
  };

  struct Backed {
    MempoolId_t id;
    std::shared_ptr<Backing> backing;
  };

  struct Route {
    DeviceIndex device;
    MempoolId_t id;
    Filter filter;
    bool for_capture;
    // The threads that share it, if it is not the program's.
    int borrowers = 0;
  };

  std::vector<Route>::iterator find(DeviceIndex device, MempoolId_t id) REQUIRES(mutex_) {
    return std::ranges::find_if(
        open_, [&](const Route& each) { return each.device == device && each.id == id; });
  }

  // This counts as a use. PyTorch would make the private pool with no backing.
  void add(Route route) REQUIRES(mutex_) {
    acquire(route.device, route.id, nullptr);
    try {
      native_.beginAllocateToPool(route.device, route.id, route.filter);
    } catch (...) {
      drop_use(route.device, route.id);
      throw;
    }
    native_.releasePool(route.device, route.id);
    const bool for_capture = open_.emplace_back(std::move(route)).for_capture;
    open_count_ = open_.size();
    if (for_capture) begin_capture();
  }

  // With history on it takes the GIL, so it holds no lock.
  void collect_recorded_blocks(DeviceIndex device) {
    if (devices_[device].has_recorded_private_blocks && at_rest()) {
      CacheOnly::collect_recorded_blocks(native_, device);
    }
  }

  // Of two that match, the releases that need to know take the first.
  std::optional<Backed> route_of(DeviceIndex device, cudaStream_t stream) {
    const Lock lock{mutex_};
    for (const Route& route : open_) {
      if (route.device != device || !route.filter(stream)) continue;
      return Backed{route.id, known_[{device, route.id}].backing};
    }
    return std::nullopt;
  }

  std::vector<Backed> unused(MempoolId_t only) {
    const Lock lock{mutex_};
    std::vector<Backed> found;
    for (const auto& [key, each] : known_) {
      const bool is_meant = only == MempoolId_t{} || only == key.second;
      if (is_meant && each.uses == 0 && each.exists()) found.push_back({key.second, each.backing});
    }
    return found;
  }

  // From the lender after `borrowing_from`. One that the program has open is passed over.
  bool begin_borrowing(DeviceIndex device) {
    const Lock lock{mutex_};
    for (auto each = known_.upper_bound({device, borrowing_from});
         each != known_.end() && each->first.first == device; ++each) {
      const MempoolId_t id = borrowing_from = each->first.second;
      if (!each->second.lends || each->second.uses == 0) continue;
      if (const auto route = find(device, id); route == open_.end()) {
        add({device, id, [id](cudaStream_t) { return borrowing_from == id; }, false, 1});
      } else if (route->borrowers != 0) {
        acquire(device, id, nullptr);
        ++route->borrowers;
      } else {
        continue;
      }
      return true;
    }
    return false;
  }

  void end_borrowing(DeviceIndex device) {
    {
      const Lock lock{mutex_};
      const auto route = find(device, borrowing_from);
      if (route != open_.end() && route->borrowers != 0 && --route->borrowers == 0) {
        close(device, borrowing_from);
      }
    }
    release(device, borrowing_from);
  }

  // True if its segments can go now.
  bool drop_use(DeviceIndex device, MempoolId_t id) {
    const Lock lock{mutex_};
    native_.releasePool(device, id);
    return --known_[{device, id}].uses == 0 && open_.empty() && !capturing();
  }

  static inline thread_local MempoolId_t borrowing_from;

  caching::CUDAAllocator& native_;
  vrampool_client* client_ = nullptr;
  std::span<Device> devices_;
  std::atomic<size_t> open_count_ = 0;
  std::atomic<int> captures_ = 0;
  // Held over the library's calls that begin and end a capture, which can wait for the GPU.
  RecursiveMutex mutex_;
  std::map<std::pair<DeviceIndex, MempoolId_t>, PrivatePool> known_ GUARDED_BY(mutex_);
  std::vector<Route> open_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::adapter
