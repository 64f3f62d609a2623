// What the benchmarks that replay a trace share.
#pragma once

#include <vrampool/vrampool.h>

#include <stdexcept>

#include "cli/formats/trace.hpp"

namespace vrampool {

// Through the C API. Every allocator in a benchmark has this shape. `device` is the current one.
class PoolAllocator {
 public:
  PoolAllocator() {
    if (vrampool_connect(nullptr, &client_) != 0) throw std::runtime_error{vrampool_last_error()};
  }
  ~PoolAllocator() { vrampool_close(client_); }

  void* allocate(size_t bytes, void* stream, int device = 0) {
    void* block = nullptr;
    vrampool_malloc(client_, device, bytes, stream, &block);
    return block;
  }
  void free(void* block) { vrampool_free(client_, block); }
  void end_step() { vrampool_step(client_); }
  size_t peak_held() const {
    vrampool_stats stats{.size = sizeof stats};
    vrampool_get_stats(client_, 0, &stats);
    return stats.peak_held_bytes;
  }

 private:
  vrampool_client* client_ = nullptr;
};

// A trace as mallocs and frees alone, which ends with nothing live and so can be repeated.
class Script {
 public:
  template <class NewStream>
  Script(const Trace& trace, NewStream new_stream) : blocks_(trace.slots), streams_(trace.streams) {
    for (size_t i = 1; i < streams_.size(); ++i) streams_[i] = new_stream();
    std::vector<bool> live(trace.slots);
    for (const TraceEvent& event : trace.events) {
      if (!event.size) continue;
      live[event.slot] = event.kind == TraceEvent::Kind::allocate;
      calls_.push_back({live[event.slot] ? event.size.count() : 0, event.slot, event.stream});
    }
    for (uint32_t slot = 0; slot < trace.slots; ++slot) {
      if (live[slot]) calls_.push_back({0, slot, 0});
    }
    if (calls_.empty()) throw std::runtime_error{"The trace allocates nothing."};
  }

  size_t size() const { return calls_.size(); }

  // False if the GPU was full.
  template <class Allocator>
  bool play(Allocator& allocator) {
    for (const auto& [bytes, slot, stream] : calls_) {
      if (bytes == 0) {
        allocator.free(blocks_[slot]);
        continue;
      }
      blocks_[slot] = allocator.allocate(bytes, streams_[stream]);
      if (blocks_[slot] == nullptr) return false;
    }
    return true;
  }

 private:
  struct MallocOrFree {
    size_t bytes;
    uint32_t slot;
    uint32_t stream;
  };

  std::vector<MallocOrFree> calls_;
  std::vector<void*> blocks_;
  std::vector<void*> streams_;
};

}  // namespace vrampool
