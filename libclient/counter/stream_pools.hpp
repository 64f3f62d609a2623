// The driver's stream-ordered pools, and the memory of its graphs. They count by what they have
// reserved, which changes with no call to show it.
#pragma once

#include <array>
#include <functional>
#include <map>

#include "libclient/counter/books.hpp"
#include "libclient/counter/queries.hpp"

namespace vrampool::counter {

// Thread-safe. Its lock is held over its questions, so that it never asks of a destroyed pool.
class StreamPools {
 public:
  StreamPools(const Queries& driver, Books& books) : cu_(driver), books_(books) {}

  // With no `device` for one that is not counted.
  void add(CUmemoryPool pool, std::optional<int> device);
  // Around the driver's call.
  CUresult destroy(CUmemoryPool pool, const std::function<CUresult()>& call);
  // `is_counted` is asked of each device, if the pool may be a default one.
  std::optional<int> device_of(CUmemoryPool pool, int devices,
                               const std::function<bool(int)>& is_counted);

  // Whether the block fits in what the pool had to spare when it was last asked, less the blocks
  // since. These two call nothing, and the second is for the pool that was last noted as current.
  bool spares(CUmemoryPool pool, Bytes block);
  bool current_spares(int device, Bytes block);
  // Null if it is not known.
  void note_current(int device, CUmemoryPool pool);
  // By how much it is likely to grow for that block. It can be more, since what is free in it
  // may be another stream's. A pool that has shown that is not believed once the job has no room.
  Bytes growth_for(CUmemoryPool pool, Bytes block, bool has_room);
  // These put what is reserved now on the books. The first is true if that has changed, and the
  // last if any pool has something.
  bool read(CUmemoryPool pool);
  void read_graphs(int device);
  bool read_all();
  // As the driver does before it refuses an allocation.
  void trim(int device, CUmemoryPool but);

 private:
  struct Pool {
    std::optional<int> device;
    Bytes reserved;
    Bytes spare;
    // What it should have reserved after the calls that are under way.
    Bytes expected;
    bool was_misjudged = false;
    // Those that it has spared, and that the books have yet to hear of.
    uint64_t allocations = 0;
  };

  std::optional<Bytes> attribute(CUmemoryPool pool, CUmemPool_attribute which) const;
  bool take_spare(CUmemoryPool pool, Bytes block) REQUIRES(mutex_);
  void read(CUmemoryPool handle, Pool& pool) REQUIRES(mutex_);
  void note(int device, Bytes& reserved, Bytes now) REQUIRES(mutex_);

  const Queries& cu_;
  Books& books_;
  Mutex mutex_;
  std::map<CUmemoryPool, Pool> pools_ GUARDED_BY(mutex_);
  std::array<CUmemoryPool, max_devices> current_ GUARDED_BY(mutex_){};
  std::map<int, Bytes> of_graphs_ GUARDED_BY(mutex_);
};

}  // namespace vrampool::counter
