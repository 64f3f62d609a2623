// A Heap put to work: its lock, its events, and the chunks behind it.
#pragma once

#include "base/brief_lock.hpp"
#include "libclient/heap/heap.hpp"
#include "libclient/residency/chunk_source.hpp"
#include "libclient/residency/fences.hpp"
#include "libclient/residency/stash.hpp"

namespace vrampool {

// A block that the heap may have to grow for.
struct Wish {
  Bytes size;
  LaneKey key;
  // The heap does not grow past this for it.
  Bytes most_held = max_size;
};

struct NothingMore {
  void operator()(Heap& /*heap*/, Address /*block*/) const {}
};

// Thread-safe. Locks are taken in the order wait_mutex_, grow_mutex_, shrink_mutex_,
// handover_mutex_, and then either mutex_ alone, or the Fences' and the ChunkSource's. Of the five
// here, the first three span waits for the daemon and the GPU. A malloc takes those only when the
// heap must grow, and a free never does.
class alignas(64) DeviceHeap {
 public:
  DeviceHeap(Connection& connection, Gate& gate, int device);

  // 0 if allocate_slowly() is needed, or a turn is to be handed on first. `size` is 1 to max_size.
  // `then` gets the heap and the block, under the lock.
  template <class Then = NothingMore>
  Address try_allocate(Bytes size, LaneKey key, Then then = {}) {
    const Lock lock{mutex_};
    if (heap_.is_back_at_floor() && note_return()) [[unlikely]] {
      return 0;
    }
    const Address block = heap_.allocate(size, key);
    if (block != 0) then(heap_, block);
    publish(heap_, slot_);
    return block;
  }
  // True once for each time that try_allocate() has stopped at the floor for the turn's sake.
  bool take_stop_at_floor() { return stopped_at_floor_.exchange(false); }
  // `make_room` is called with no lock held when the pool refuses, and says whether to try again.
  // 0 if `most_held` is in the way.
  Result<Address> allocate_slowly(const Wish& wish, const std::function<bool()>& make_room);

  // False if the block is not this heap's, or `accept`, which runs under the lock, turns it down.
  template <class Accept = AnyBlock>
  bool free(Address block, Accept accept = {}) {
    Lock lock{mutex_};
    const Heap::Freed freed = heap_.free(block, accept);
    if (freed == Heap::Freed::unknown) return false;
    publish(heap_, slot_);
    if (freed == Heap::Freed::pending) [[unlikely]] {
      lock.unlock();
      fence_pending();
    }
    return true;
  }

  std::optional<LiveBlock> find(Address block) {
    const Lock lock{mutex_};
    return heap_.find(block);
  }
  bool record_use(Address block, StreamUse use);
  // The stream has no work left. Returns once no thread could still record an event on it.
  void forget(StreamUse use) EXCLUDES(handover_mutex_);
  // None of its graphs will be launched again.
  void release_graph_pool(GraphPoolId graph_pool);

  // Gives back idle chunks of `bytes` in all, or as many as pass their events within `patience`.
  Result<Bytes> shrink(Bytes bytes, Duration patience, Caller caller = Caller::program);
  // All the idle chunks that can go with no wait for the context, from a malloc on `stream`.
  Result<Bytes> shrink_in_malloc(StreamUse stream);
  // What has just been given back went with the turn.
  void note_handover();
  // Gives back all it can, blocks that wait for other streams included.
  Result<> trim(Duration patience);
  // Of pending blocks, it counts those that an allocator which looks at each malloc would.
  std::array<Layout, 2> layout();
  // Once a second: collects pending blocks and refreshes the slow figures.
  void tidy();
  // Gives back the chunks that were idle throughout the last `sweeps` calls.
  void expire(int sweeps);
  // Ends waits for events, now and from now on.
  void stop_waiting() { stopping_ = true; }

  // ---- Behind a closed gate, with no work left. The heap itself knows nothing of a pause: blocks
  // come and go meanwhile, and a chunk that falls idle is not moved in again.

  Bytes bytes_to_keep();
  Result<> move_out(const Stash::Permit& permit);
  Result<> move_in(const Stash::Permit& permit);
  void drop_idle_while_paused();
  const Stash& stash() const { return stash_; }

  // Runs `body` on the heap, under its lock.
  template <class Body>
  auto with_heap(Body body) EXCLUDES(mutex_) {
    const Lock lock{mutex_};
    const Republish republish{heap_, slot_};
    return body(heap_);
  }
  Fences& fences() { return fences_; }
  ChunkSource& source() { return source_; }

 private:
  struct Republish {
    const Heap& heap;
    StatsSlot& slot;
    ~Republish() { publish(heap, slot); }
  };

  // Idle chunks that one mark covers.
  struct Leaving {
    Fence fence;
    Result<Fences::Mark> mark;
    std::vector<IdleChunk> chunks;
    std::vector<Result<Fences::Mark>> peers;
  };
  using Take = std::function<std::vector<IdleChunk>(Heap&)>;

  static void publish(const Heap& heap, StatsSlot& slot) {
    slot.publish(heap.usage(), heap.highest_live(), heap.allocations());
  }

  // True if the daemon wants the turn.
  bool note_return() REQUIRES(mutex_);

  // ---- Growing. The first three set `refused` as ChunkSource::map() does.

  Result<Address> grow_by_stages(const Wish& wish, std::optional<RequestId>& refused);
  // 0 if the pool is full and `wait` is false, or if `most_held` is in the way.
  Result<Address> grow(const Wish& wish, Heap::Fit fit, bool wait,
                       std::optional<RequestId>& refused) REQUIRES(grow_mutex_);
  // With `wait`, it lets go of the lock meanwhile.
  Result<ChunkSource::Outcome> map(const Growth& growth, Bytes most_held, bool wait,
                                   std::optional<RequestId>& refused)
      REQUIRES(grow_mutex_) LOCKS_UNCHECKED;
  Result<> add_segment(Bytes size, LaneKey key) REQUIRES(grow_mutex_);

  // ---- Blocks that other streams use

  void fence_pending() EXCLUDES(handover_mutex_, mutex_);
  void collect_pending(Caller caller) EXCLUDES(handover_mutex_);
  Result<> await_pending(TimePoint deadline);

  // ---- Shrinking

  std::vector<Leaving> set_aside(const Take& take) REQUIRES(shrink_mutex_)
      EXCLUDES(handover_mutex_);
  Result<Bytes> retire(std::vector<Leaving> lanes, Duration patience, Caller caller)
      REQUIRES(shrink_mutex_);
  Result<Fences::Progress> progress_of(Leaving& lane, Caller caller);
  // Adds to `returned`. Chunks that cannot go are put back.
  Result<> give_back(const std::vector<IdleChunk>& chunks, bool may_go, Bytes& returned);
  void close_empty_segments_unless_growing() EXCLUDES(shrink_mutex_);
  void close_empty_segments() REQUIRES(grow_mutex_);

  std::vector<Cargo> cargo();

  // Never held over a wait, a message or a driver call.
  BriefLock mutex_;
  StatsSlot& slot_;
  Heap heap_ GUARDED_BY(mutex_);

  uint64_t returns_ GUARDED_BY(mutex_) = 0;
  std::atomic<bool> stopped_at_floor_ = false;

  Connection& connection_;
  const int device_;
  ChunkSource source_;
  Fences fences_;
  // Under shrink_mutex_, but for its figures.
  Stash stash_;
  // One growth at a time waits for other jobs. Those that fit go past it.
  Mutex wait_mutex_;
  // One growth at a time, so that threads that miss together do not all grow.
  Mutex grow_mutex_;
  Bytes awaited_ GUARDED_BY(grow_mutex_);
  // One shrink at a time, so that a thread that needs memory waits for what is on its way back.
  Mutex shrink_mutex_;
  // Held while a stream's name is between the heap and the Fences, where forget() cannot see it.
  Mutex handover_mutex_;
  std::atomic<bool> stopping_ = false;
};

// How long a thread that needs memory waits for its own process's streams.
constexpr Duration own_work_patience = 60s;
// A stream with more work than this queued keeps its chunks until the daemon asks again.
constexpr Duration give_back_patience = 10s;

}  // namespace vrampool
