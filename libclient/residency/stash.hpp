// One device's chunks that a pause has moved to host memory.
#pragma once

#include "libclient/heap/cargo.hpp"
#include "libclient/residency/chunk_source.hpp"

namespace vrampool {

// For one thread at a time, but for its figures. Nothing else may use or unmap the chunks while
// they move, which is on several threads: most of the time goes on first touching the host's pages.
class Stash {
 public:
  // Is asked before each copy, from any thread, with the bytes that are about to be touched.
  using Permit = std::function<Result<>(Bytes)>;

  Stash(ChunkSource& source, Backend& backend, int device)
      : source_(source), backend_(backend), device_(device) {}

  // Each chunk goes back to the pool as soon as it is copied. After a failure the others stay.
  Result<> move_out(std::vector<Cargo> cargo, const Permit& permit);
  // After a failure it can be called again: a copy is kept until its chunk has it.
  Result<> move_in(const Permit& permit);
  // The heap has no more use for the chunk. False unless it is away, and so needs no unmapping.
  bool drop(const ChunkPlace& chunk);

  // Of the chunks that the pool has, and of the copies.
  Bytes away() const { return Bytes{away_}; }
  Bytes kept() const { return Bytes{kept_}; }

 private:
  struct Parcel {
    Cargo cargo;
    std::shared_ptr<std::byte> copy;
    // It gives the threads that fill a chunk one mapping of it.
    Mutex mutex;
    bool is_away GUARDED_BY(mutex) = false;
    std::atomic<size_t> steps_left = 0;
  };
  // A parcel's slice or, with none, the parcel's mapping alone.
  struct Step {
    Parcel* parcel;
    const Slice* slice;
  };

  Result<> copy_out(const Parcel& parcel, const Slice& slice);
  Result<> copy_in(const Parcel& parcel, const Slice& slice);
  Result<> give_back(Parcel& parcel);
  Result<> regain(Parcel& parcel);
  void free_copy(Parcel& parcel);

  ChunkSource& source_;
  Backend& backend_;
  const int device_;
  std::map<Address, Parcel> parcels_;
  std::atomic<uint64_t> away_ = 0;
  std::atomic<uint64_t> kept_ = 0;
};

}  // namespace vrampool
