#include "libclient/residency/device_heap.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "base/timeline.hpp"

namespace vrampool {
namespace {

// A program that has not come by within this time is asleep, or done with the stream.
constexpr Duration placing_patience = 1s;
// For events on streams that have no work.
constexpr Duration drained_patience = 20ms;
// The driver releases and scrubs those while the rest are unmapped.
constexpr size_t chunks_a_return = 8;

// Unlocks at the end of a scope what try_lock() has taken.
class SCOPED_CAPABILITY AdoptedLock {
 public:
  explicit AdoptedLock(Mutex& mutex) REQUIRES(mutex) : mutex_(mutex) {}
  AdoptedLock(const AdoptedLock&) = delete;
  ~AdoptedLock() RELEASES() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

}  // namespace

DeviceHeap::DeviceHeap(Connection& connection, Gate& gate, int device)
    : slot_(connection.stats_slot(device)),
      heap_(connection.backend().devices()[device].granularity),
      connection_(connection),
      device_(device),
      source_(connection, gate, device),
      fences_(connection.backend(), device),
      stash_(source_, connection.backend(), device) {}

bool DeviceHeap::note_return() {
  const Usage usage = heap_.usage();
  slot_.publish(FloorReturns{++returns_, Clock::now(), usage.held - usage.idle,
                             heap_.highest_busy(), heap_.do_steps_vary()});
  if (!connection_.terms().is_yield_wanted()) return false;
  stopped_at_floor_ = true;
  return true;
}

// ---- Growing
//
// Each function here calls the next, and grow() ends in ChunkSource::map(), which asks the daemon
// and calls cuMemMap. Where the chunks go is Grower's decision.

Result<Address> DeviceHeap::allocate_slowly(const Wish& wish,
                                            const std::function<bool()>& make_room) {
  if (wish.most_held < max_size && wish.size > wish.most_held) {
    TRY(shrink(max_size, own_work_patience));
    return Address{0};
  }
  TRY(source_.check_size(wish.size));
  for (;;) {
    std::optional<RequestId> refused;
    auto grown = grow_by_stages(wish, refused);
    if (!refused) return grown;
    // Another thread may have freed something meanwhile.
    const Address block = with_heap([&](Heap& heap) { return heap.allocate(wish.size, wish.key); });
    const bool recovered = block != 0 || make_room();
    source_.give_verdict(*refused, recovered);
    if (block != 0) return block;
    if (!recovered) return grown;
  }
}

Result<Address> DeviceHeap::grow_by_stages(const Wish& wish, std::optional<RequestId>& refused) {
  const TimelineRange range{"grow", wish.size};
  Lock growing{grow_mutex_};

  // With room, nothing is given up: a step that repeats then finds all its chunks still mapped.
  collect_pending(Caller::program);
  TRY_VALUE(roomy, grow(wish, Heap::Fit::roomy, /*wait=*/false, refused));
  if (roomy != 0) return roomy;

  // The pool is nearly full. Our own memory comes first, and no more of it than is needed.
  TRY(await_pending(Clock::now() + own_work_patience));
  TRY_VALUE(exact, grow(wish, Heap::Fit::exact, /*wait=*/false, refused));
  if (exact != 0) return exact;

  growing.unlock();
  const Lock waiting{wait_mutex_};
  const Lock growing_again{grow_mutex_};
  // A client that waits holds no idle chunk, or two that wait could be holding each other up.
  TRY(shrink(max_size, own_work_patience));
  return grow(wish, Heap::Fit::exact, /*wait=*/true, refused);
}

Result<Address> DeviceHeap::grow(const Wish& wish, Heap::Fit fit, bool wait,
                                 std::optional<RequestId>& refused) {
  // Choose the chunks. Another thread's free or growth may have made room since the last try.
  const Bytes size = wish.size;
  const LaneKey key = wish.key;
  const Bytes ceiling = std::min(connection_.ceiling(device_), wish.most_held);
  std::optional<Growth> growth;
  while (!growth) {
    const Address block = with_heap([&](Heap& heap) {
      const Address found = heap.allocate(size, key);
      if (found == 0) growth = heap.begin_growth(size, key, fit, ceiling);
      return found;
    });
    if (block != 0) return block;
    if (!growth) TRY(add_segment(size, key));
  }

  // Ask the daemon for them and map them, with the heap open to other threads.
  ScopeExit cancel{[&] { with_heap([&](Heap& heap) { heap.cancel_growth(*growth); }); }};
  auto outcome = map(*growth, wish.most_held, wait, refused);
  if (outcome && !outcome->mapped && fit == Heap::Fit::exact) {
    // The free ranges that this growth extends are set aside, so they are not among what goes.
    const Bytes short_by = growth->bytes.beyond(outcome->available);
    TRY_VALUE(returned, shrink(short_by, own_work_patience));
    if (returned >= short_by) outcome = map(*growth, wish.most_held, wait, refused);
  }
  if (!outcome) return outcome.error();
  if (!outcome->mapped) return Address{0};

  // Place the block.
  cancel.dismiss();
  return with_heap([&](Heap& heap) { return heap.finish_growth(*growth); });
}

Result<ChunkSource::Outcome> DeviceHeap::map(const Growth& growth, Bytes most_held, bool wait,
                                             std::optional<RequestId>& refused) {
  const Bytes held = with_heap([](Heap& heap) { return heap.usage().held; });
  if (const Bytes room = most_held.beyond(held + awaited_); growth.bytes > room) {
    return ChunkSource::Outcome{.mapped = false, .available = room};
  }
  if (!wait) return source_.map(growth, wait, refused);

  awaited_ = growth.bytes;
  grow_mutex_.unlock();
  const ScopeExit resume{[&]() LOCKS_UNCHECKED {
    grow_mutex_.lock();
    awaited_ = 0_B;
  }};
  return source_.map(growth, wait, refused);
}

Result<> DeviceHeap::add_segment(Bytes size, LaneKey key) {
  // Streams come and go. This keeps their address space bounded with no help from the program.
  close_empty_segments();
  const Bytes pool_size = connection_.pool_size(device_);
  const Bytes segment_size =
      with_heap([&](Heap& heap) { return heap.segment_size_for(size, key, pool_size); });
  TRY_VALUE(segment, source_.open_segment(segment_size));
  with_heap([&](Heap& heap) {
    heap.add_segment(segment.first, segment.second, segment_size, size, key);
  });
  return {};
}

// ---- Blocks that other streams use

bool DeviceHeap::record_use(Address block, StreamUse use) {
  return with_heap([&](Heap& heap) { return heap.record_use(block, use, use.device == device_); });
}

void DeviceHeap::fence_pending() {
  Lock handover{handover_mutex_};
  const bool needs_context = fences_.add(with_heap([](Heap& heap) { return heap.take_pending(); }));
  handover.unlock();
  if (needs_context) (void)fences_.mark_context();
}

void DeviceHeap::collect_pending(Caller caller) {
  if (!fences_.has_pending()) return;
  const Lock handover{handover_mutex_};
  const std::vector<Range*> passed = fences_.collect(caller);
  with_heap([&](Heap& heap) {
    for (Range* range : passed) heap.complete(range);
  });
}

Result<> DeviceHeap::await_pending(TimePoint deadline) {
  for (Backoff backoff;; backoff.sleep()) {
    TRY(fences_.mark_context_if_due());
    collect_pending(Caller::program);
    if (!fences_.has_pending() || fences_.capturing() || stopping_ || Clock::now() >= deadline)
      return {};
    // In a context that a kernel has broken, no event will ever pass.
    TRY(fences_.collect_outcome());
  }
}

void DeviceHeap::forget(StreamUse use) {
  const Lock handover{handover_mutex_};
  // Others in the process may go on using an external stream, and its lane.
  const bool with_lane = use.device == device_ && !fences_.is_external(use);
  with_heap([&](Heap& heap) { heap.forget(use, with_lane); });
  fences_.forget(use);
}

// Its graphs may have been launched on any stream. So the context is marked now for the blocks that
// are free, and at its free for each of the others.
void DeviceHeap::release_graph_pool(GraphPoolId graph_pool) {
  if (!with_heap([&](Heap& heap) { return heap.record_use(graph_pool, {device_, every_stream}); }))
    return;
  (void)fences_.mark_context();
  with_heap([&](Heap& heap) { heap.release_graph_pool(graph_pool); });
}

// ---- Shrinking

Result<Bytes> DeviceHeap::shrink(Bytes bytes, Duration patience, Caller caller) {
  if (caller == Caller::program) TRY(fences_.mark_context_if_due());
  collect_pending(caller);
  const Lock shrinking{shrink_mutex_};
  // Chunks that are not likely to go do not count, or they would be the only ones ever tried.
  std::vector<Leaving> lanes;
  while (bytes) {
    auto more = set_aside([&](Heap& heap) { return heap.take_idle(bytes); });
    if (more.empty()) break;
    for (Leaving& lane : more) {
      const bool placed =
          lane.mark && *lane.mark && (caller == Caller::program || fences_.is_placed(*lane.mark));
      if (placed || lane.fence == Fence::none) {
        for (const IdleChunk& chunk : lane.chunks) bytes = bytes.beyond(chunk.place.size);
      }
      lanes.push_back(std::move(lane));
    }
  }
  return retire(std::move(lanes), patience, caller);
}

Result<Bytes> DeviceHeap::shrink_in_malloc(StreamUse stream) {
  collect_pending(Caller::warm_malloc);
  const Lock shrinking{shrink_mutex_};
  auto lanes = set_aside([](Heap& heap) { return heap.take_idle(max_size); });
  fences_.meet(stream);
  return retire(std::move(lanes), give_back_patience, Caller::warm_malloc);
}

void DeviceHeap::note_handover() {
  const Spare spare = connection_.terms().spare();
  with_heap([&](Heap& heap) { heap.note_handover(spare); });
  source_.note_handover();
}

Result<> DeviceHeap::trim(Duration patience) {
  TRY(await_pending(Clock::now() + patience));
  TRY(shrink(max_size, patience));
  close_empty_segments_unless_growing();
  source_.confirm_trim();
  return {};
}

void DeviceHeap::expire(int sweeps) {
  Lock shrinking{shrink_mutex_};
  const auto returned =
      retire(set_aside([&](Heap& heap) { return heap.sweep(sweeps); }), 1s, Caller::reclaimer);
  shrinking.unlock();
  if (returned && *returned) close_empty_segments_unless_growing();
}

Result<Bytes> DeviceHeap::retire(std::vector<Leaving> lanes, Duration patience, Caller caller) {
  using enum Fences::Progress;
  // Each lane goes when it is ready, so that a slow stream holds up no other's chunks.
  const TimePoint began = Clock::now();
  // The thread that would place a mark is most likely this one.
  const Duration for_placing = caller == Caller::warm_malloc ? 0s : placing_patience;
  Result<> outcome;
  Bytes returned;
  const auto settle = [&](Leaving& lane) {
    const auto progress = progress_of(lane, caller);
    if (!progress) outcome = progress.error();
    const Fences::Progress state = progress ? *progress : blocked;
    const Duration limit = state == unplaced ? std::min(patience, for_placing) : patience;
    if ((state == running || state == unplaced) && !stopping_ && Clock::now() < began + limit) {
      return false;
    }
    if (auto given = give_back(lane.chunks, state == passed, returned); !given) outcome = given;
    return true;
  };
  for (Backoff backoff; !lanes.empty();) {
    for (auto lane = lanes.begin(); lane != lanes.end();) {
      lane = settle(*lane) ? lanes.erase(lane) : lane + 1;
    }
    if (!lanes.empty()) backoff.sleep();
  }
  if (!outcome) return outcome.error();
  return returned;
}

std::vector<DeviceHeap::Leaving> DeviceHeap::set_aside(const Take& take) {
  if (fences_.capturing()) return {};
  const Lock handover{handover_mutex_};
  std::map<std::pair<Fence, Stream>, std::vector<IdleChunk>> by_lane;
  for (const IdleChunk& chunk : with_heap(take))
    by_lane[{chunk.fence, chunk.stream}].push_back(chunk);
  if (by_lane.empty()) return {};

  // CuPy does not say which blocks another device's kernels use.
  std::vector<Result<Fences::Mark>> peers;
  for (const int user : source_.users()) {
    if (user != device_) peers.push_back(fences_.mark({user, Stream::legacy}));
  }
  // No block can be placed in these chunks now, so one mark a lane covers all their past use.
  std::vector<Leaving> lanes;
  for (auto& [lane, chunks] : by_lane) {
    const auto [fence, stream] = lane;
    lanes.push_back(
        {fence, fence == Fence::stream ? fences_.mark({device_, stream}) : fences_.context_mark(),
         std::move(chunks), peers});
  }
  return lanes;
}

Result<Fences::Progress> DeviceHeap::progress_of(Leaving& lane, Caller caller) {
  for (; !lane.peers.empty(); lane.peers.pop_back()) {
    if (!lane.peers.back()) return lane.peers.back().error();
    TRY_VALUE(progress, fences_.progress_of(*lane.peers.back()));
    if (progress != Fences::Progress::passed) return progress;
  }
  if (lane.fence == Fence::none) return Fences::Progress::passed;
  if (!lane.mark) return lane.mark.error();
  TRY_VALUE(progress, fences_.progress_of(*lane.mark));
  if (progress != Fences::Progress::unplaced || caller != Caller::program) return progress;
  lane.mark = fences_.mark_context();
  return Fences::Progress::running;
}

Result<> DeviceHeap::give_back(const std::vector<IdleChunk>& chunks, bool may_go, Bytes& returned) {
  Result<> outcome;
  std::vector<ChunkPlace> unmapped;
  for (const IdleChunk& chunk : chunks) {
    // It is idle for good, so its copy is of no use, whether or not it can go now.
    if (stash_.drop(chunk.place)) {
      with_heap([&](Heap& heap) { heap.drop(chunk); });
      continue;
    }
    bool gone = false;
    if (may_go) {
      fences_.unless_capturing([&] {
        const auto done = source_.unmap(chunk.place);
        gone = static_cast<bool>(done);
        if (!gone) outcome = done;
      });
    }
    with_heap([&](Heap& heap) { gone ? heap.drop(chunk) : heap.restore(chunk); });
    if (gone) {
      unmapped.push_back(chunk.place);
      returned += chunk.place.size;
    }
    if (unmapped.size() == chunks_a_return) source_.give_back(std::exchange(unmapped, {}));
  }
  source_.give_back(unmapped);
  return outcome;
}

void DeviceHeap::close_empty_segments_unless_growing() {
  // A growth under way may have just added one. The next trim will do.
  if (!grow_mutex_.try_lock()) return;
  const AdoptedLock growing{grow_mutex_};
  close_empty_segments();
}

void DeviceHeap::close_empty_segments() {
  for (const SegmentId id : with_heap([](Heap& heap) { return heap.remove_empty_segments(); })) {
    source_.close_segment(id);
  }
}

// ---- Pausing

std::vector<Cargo> DeviceHeap::cargo() {
  std::vector<Cargo> all = with_heap(cargo_of);
  std::erase_if(all, [&](const Cargo& each) { return source_.is_pinned(each.chunk); });
  return all;
}

Bytes DeviceHeap::bytes_to_keep() {
  Bytes sum;
  for (const Cargo& each : cargo()) sum += each.bytes;
  return sum;
}

Result<> DeviceHeap::move_out(const Stash::Permit& permit) {
  // An idle chunk that does not go here is moved like any other.
  (void)shrink(max_size, drained_patience, Caller::reclaimer);
  const Lock shrinking{shrink_mutex_};
  return stash_.move_out(cargo(), permit);
}

Result<> DeviceHeap::move_in(const Stash::Permit& permit) {
  const Lock shrinking{shrink_mutex_};
  return stash_.move_in(permit);
}

void DeviceHeap::drop_idle_while_paused() {
  if (stash_.away()) (void)shrink(max_size, drained_patience, Caller::reclaimer);
}

// ---- Figures

std::array<Layout, 2> DeviceHeap::layout() {
  if (with_heap([](Heap& heap) { return heap.has_allocated_since_pending(); })) {
    collect_pending(Caller::warm_malloc);
  }
  return with_heap([](Heap& heap) { return heap.layout(); });
}

void DeviceHeap::tidy() {
  collect_pending(Caller::reclaimer);
  slot_.publish(with_heap([](const Heap& heap) { return heap.free_range_sizes(); }));
}

}  // namespace vrampool
