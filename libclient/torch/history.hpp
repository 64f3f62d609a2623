// What torch.cuda.memory._record_memory_history() keeps of the heap's blocks. PyTorch's allocator
// keeps that of the private pools.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "block.hpp"
#include "heap_view.hpp"
#include "locks.hpp"

namespace vrampool::adapter {

// Thread-safe.
class History {
 public:
  using Context = std::shared_ptr<c10::GatheredContext>;
  using Action = caching::TraceEntry::Action;
  using When = caching::RecordContext;

  // The calling thread's frames of torch.compile.
  static inline thread_local std::vector<std::string> compile_contexts;

  explicit History(caching::CUDAAllocator& native) : native_(native) {}
  void connect(vrampool_client* client) { client_ = client; }

  bool enabled() const { return enabled_.load(std::memory_order_relaxed); }

  void configure(bool enabled, caching::CreateContextFn gatherer, size_t most_entries, When when,
                 bool clear, const std::vector<std::string>& skipped) {
    const Lock lock{mutex_};
    skipped_ = actions_named(skipped);
    most_entries_ = std::max<size_t>(most_entries, 1);
    gatherer_ = gatherer;
    when_ = enabled ? when : When::NEVER;
    if (!enabled) contexts_.clear();
    if (!enabled || clear) devices_.clear();
    for (int device = 0; enabled && device < vrampool_device_count(client_); ++device) {
      const auto index = static_cast<DeviceIndex>(device);
      devices_.try_emplace(index, Device{.mapped = mapped_now(index)});
    }
    enabled_ = enabled;
  }

  // The caller's stack, if stacks are kept at `level`. It takes the GIL, so hold no lock.
  Context gather(When level) const {
    const caching::CreateContextFn gatherer = gatherer_;
    return when_.load() >= level && gatherer != nullptr ? gatherer() : nullptr;
  }

  void allocated(Block block, cudaStream_t stream, const Context& context) {
    const Lock lock{mutex_};
    contexts_[block.address] = {context, stream};
    note_mappings(block.device, {.mapper = context});
    append(Action::ALLOC, block.device, address_of(block), block.bytes, stream, context);
  }

  void freed(Block block) {
    const Context here = gather(When::ALL);
    const Lock lock{mutex_};
    const Origin origin = contexts_[block.address];
    contexts_.erase(block.address);
    for (const Action action : {Action::FREE_REQUESTED, Action::FREE_COMPLETED}) {
      append(action, block.device, address_of(block), block.bytes, origin.stream,
             here != nullptr ? here : origin.context);
    }
  }

  void trimmed(DeviceIndex device) {
    const Context here = gather(When::ALL);
    const Lock lock{mutex_};
    note_mappings(device, {.unmapper = here});
  }

  void note(Action action, DeviceIndex device, size_t address, size_t bytes, cudaStream_t stream) {
    const Context here = gather(When::STATE);
    const Lock lock{mutex_};
    note_mappings(device, {});
    append(action, device, address, bytes, stream, here);
  }

  Context context_of(const void* block) {
    const Lock lock{mutex_};
    const auto origin = contexts_.find(block);
    return origin != contexts_.end() ? origin->second.context : nullptr;
  }

  // Merges ours, by time, into the trace of the private pools.
  void merge_into(std::vector<caching::TraceEntry>& trace, DeviceIndex device) {
    const Lock lock{mutex_};
    if (!enabled()) return;
    note_mappings(device, {});
    const auto& own = devices_[device].trace;
    trace.insert(trace.begin(), own.begin(), own.end());
    std::stable_sort(trace.begin(), trace.end(),
                     [](const auto& a, const auto& b) { return a.time_.t_ < b.time_.t_; });
    trace.erase(trace.begin(),
                trace.end() - static_cast<ptrdiff_t>(std::min(trace.size(), most_entries_)));
  }

 private:
  struct Origin {
    Context context;
    cudaStream_t stream = nullptr;
  };

  struct Stretch {
    size_t begin;
    size_t end;
    void* stream;
  };

  // The stacks that are to answer for a change of the mappings.
  struct Causes {
    Context mapper = nullptr;
    Context unmapper = nullptr;
  };

  struct Device {
    std::deque<caching::TraceEntry> trace;
    // By address, as of `chunk_events`.
    std::vector<Stretch> mapped;
    uint64_t chunk_events = 0;
  };

  static size_t address_of(Block block) { return reinterpret_cast<size_t>(block.address); }

  void append(Action action, DeviceIndex device, size_t address, size_t bytes, void* stream,
              const Context& context) REQUIRES(mutex_) {
    if (!enabled() || skipped_.contains(action)) return;
    auto& trace = devices_[device].trace;
    trace.push_back(trace_entry(native_, action, device, address, bytes,
                                static_cast<cudaStream_t>(stream),
                                when_.load() >= When::ALLOC ? context : nullptr,
                                compile_contexts.empty() ? "N/A" : compile_contexts.back()));
    trace.back().time_.t_ = c10::getTime() / 1000;
    while (trace.size() > most_entries_) trace.pop_front();
  }

  std::vector<Stretch> mapped_now(DeviceIndex device) const {
    std::vector<Stretch> mapped;
    for (const vrampool_range& stretch : stretches_of(client_, device)) {
      const auto begin = reinterpret_cast<size_t>(stretch.address);
      mapped.push_back({begin, begin + stretch.bytes, stretch.stream});
    }
    return mapped;
  }

  // PyTorch's viewer replays the trace backwards, and needs every block to lie in mapped memory.
  void note_mappings(DeviceIndex device, const Causes& causes) REQUIRES(mutex_) {
    if (!enabled()) return;
    Device& state = devices_[device];
    const vrampool_stats stats = stats_of(client_, device);
    const uint64_t chunk_events = stats.chunks_mapped + stats.chunks_unmapped;
    if (std::exchange(state.chunk_events, chunk_events) == chunk_events) return;
    const std::vector<Stretch> before = std::exchange(state.mapped, mapped_now(device));
    append_difference(Action::SEGMENT_UNMAP, device, before, state.mapped, causes.unmapper);
    append_difference(Action::SEGMENT_MAP, device, state.mapped, before, causes.mapper);
  }

  // An entry for each part of `these` that is not in `those`.
  void append_difference(Action action, DeviceIndex device, const std::vector<Stretch>& these,
                         const std::vector<Stretch>& those, const Context& context)
      REQUIRES(mutex_) {
    auto other = those.begin();
    for (auto [begin, end, stream] : these) {
      while (begin < end) {
        while (other != those.end() && other->end <= begin) ++other;
        const size_t stop = other != those.end() ? std::min(other->begin, end) : end;
        if (stop > begin) append(action, device, begin, stop - begin, stream, context);
        begin = stop < end ? other->end : end;
      }
    }
  }

  caching::CUDAAllocator& native_;
  vrampool_client* client_ = nullptr;
  std::atomic<bool> enabled_ = false;
  std::atomic<When> when_ = When::NEVER;
  std::atomic<caching::CreateContextFn> gatherer_ = nullptr;

  Mutex mutex_;
  size_t most_entries_ GUARDED_BY(mutex_) = 1;
  std::set<Action> skipped_ GUARDED_BY(mutex_);
  std::map<DeviceIndex, Device> devices_ GUARDED_BY(mutex_);
  std::unordered_map<const void*, Origin> contexts_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::adapter
