// A Heap beside a plain model of what it may do. A step that breaks a promise throws.
#pragma once

#include <map>
#include <random>
#include <set>

#include "libclient/heap/heap.hpp"

namespace vrampool {

class ShadowHeap {
 public:
  static constexpr Bytes granularity = 2_MiB;

  explicit ShadowHeap(Bytes capacity) : capacity_(capacity) {}

  // Grows if it must, and gives up idle chunks if the pool is full. 0 if that is not enough.
  Address allocate(Bytes size, LaneKey key = {});
  void free(Address block);
  void record_use(Address block, Stream stream);
  // Every stream passes the frees so far.
  void pass_events();
  void forget(Stream stream);
  void release_graph_pool(GraphPoolId graph_pool);
  // Returns the bytes that went back.
  Bytes trim();
  Bytes sweep(int sweeps);

  // One operation of any kind. Growths and shrinks stay half done over later ones, as they do
  // when another thread carries them out.
  void random_step(std::mt19937_64& random);
  // Ends what is half done, frees every block and releases every graph pool.
  void let_go_of_everything();
  // Compares every figure of the heap with one worked out from the model.
  void check() const;

  Heap& heap() { return heap_; }
  Bytes reserved() const;

 private:
  struct Span {
    Bytes size;
    LaneKey key;
  };
  struct Block : Span {
    Bytes asked;
    std::set<Stream> uses;
    // Set once it is freed, for as long as other streams may use it.
    Range* pending = nullptr;
  };
  struct Reservation : Span {
    SegmentId id;
  };
  struct Chunk : Span {
    ChunkId id;
    bool leaving = false;
  };

  Address try_allocate(Bytes size, LaneKey key);
  void accept(Address block, Bytes size, LaneKey key);
  void begin_growth(Bytes size, LaneKey key, Heap::Fit fit);
  Address finish_growth();
  void cancel_growth();
  void swap_growths();
  Bytes begin_shrink(const std::vector<IdleChunk>& chunks);
  void end_shrink(size_t index, bool unmapped);
  void drop_all();
  void close_empty_segments();
  void complete(Address block);
  void check_layout() const;
  bool is_idle(Address base, const Chunk& chunk) const;
  Address random_block(std::mt19937_64& random, bool pending) const;

  const Bytes capacity_;
  Heap heap_{granularity};
  std::map<Address, Reservation> segments_;
  std::map<Address, Chunk> chunks_;
  std::map<Address, Block> blocks_;
  std::optional<Growth> growth_;
  LaneKey growth_key_;
  // Another thread's, which others go past.
  std::optional<Growth> waiting_growth_;
  LaneKey waiting_growth_key_;
  std::vector<IdleChunk> leaving_;
  std::set<GraphPoolId> released_graph_pools_;
  std::set<Stream> forgotten_;
  GraphPoolId open_graph_pool_{1};
  Address next_base_ = (1_TiB).count();
  uint64_t segments_opened_ = 0;
  uint64_t last_chunk_ = 0;
};

}  // namespace vrampool
