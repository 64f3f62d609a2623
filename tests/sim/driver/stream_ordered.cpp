// cuMemAllocAsync and cuMemFreeAsync, and when what they free is given back.
#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

namespace {

Block& block_from(Driver& driver, CUdeviceptr start) {
  Block* block = driver.space.find_block(start);
  require(block != nullptr && block->start == start, Hex{start},
          " is not an allocation of a pool, or has been freed");
  return *block;
}

Pool& pool_of(Driver& driver, CUdeviceptr start) {
  return *std::ranges::find_if(driver.pools, [&](const Pool& pool) { return pool.has(start); });
}

CUresult allocate_from(Driver& driver, Pool& pool, Stream& stream, std::size_t size,
                       CUdeviceptr& start) {
  require(size > 0, "the size is 0");
  if (stream.capture != nullptr) {
    if (pool.bank == host_node) return CUDA_ERROR_NOT_SUPPORTED;
    start = driver.capture_allocation(stream, pool.bank, size);
  } else {
    driver.check_legacy_during_capture(stream);
    start = pool.allocate(stream, size);
    if (start != 0) driver.advance(stream);
  }
  return start != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void require_behind(Driver& driver, Stream& stream, const Frontier& uses, CUdeviceptr start) {
  Frontier before = driver.work_before(stream);
  if (stream.blocking) before.merge(driver.streams.at(stream.context->legacy_stream).work);
  require(before.covers(uses), "the stream does not wait for work that uses ", Hex{start});
}

// What cuMemAlloc gave may be freed in a stream too. It goes at a synchronise behind the free.
void free_mapping(Driver& driver, Stream& stream, Mapping& mapping, CUdeviceptr start) {
  require(mapping.start == start && mapping.handle == 0 && !mapping.imported && !mapping.freed &&
              mapping.kind == Mapping::Kind::plain,
          Hex{start}, " is not from cuMemAllocAsync or cuMemAlloc, or has been freed");
  require_behind(driver, stream, mapping.work, start);
  driver.advance(stream);
  mapping.work = stream.work;
  mapping.freed = true;
  driver.freed_mappings.push_back(start);
}

}  // namespace

void Driver::free_stream_ordered(CUdeviceptr start) {
  check_capture_mode();
  const char* const no_wait = ", and cuMemFree does not wait for stream-ordered memory";
  if (Mapping& mapping = space.at(start); mapping.kind == Mapping::Kind::graph) {
    GraphBlock& block = *graph_memory.block_from(start);
    require(block.allocated, Hex{start}, " is not allocated");
    require(Frontier{}.covers(mapping.work), "work is pending on ", Hex{start}, no_wait);
    block.allocated = false;
    return;
  }
  require(Frontier{}.covers(block_from(*this, start).work), "work is pending on ", Hex{start},
          no_wait);
  pool_of(*this, start).free(start, nullptr, {});
  release_destroyed_pools();
}

void Driver::release_freed_memory() {
  std::erase_if(freed_mappings, [&](CUdeviceptr start) {
    Mapping* mapping = space.find(start);
    if (mapping == nullptr || !mapping->freed) return true;  // it went with its context
    if (mapping->work.pending()) return false;
    space.discard(*mapping);
    return true;
  });
  for (Pool& pool : pools) {
    if (!pool.destroyed) pool.trim(pool.release_threshold - pool.release_threshold % pool_step);
  }
  release_destroyed_pools();
}

// Nothing promises any of such a pool's memory back before all of it is free.
void Driver::release_destroyed_pools() {
  pools.remove_if([](Pool& pool) {
    if (!pool.destroyed || pool.used() > 0) return false;
    pool.trim(0);
    return pool.reserved() == 0;
  });
}

bool Driver::reclaim(int bank) {
  bool any = bank != host_node && trim_graph_memory(bank);
  for (Pool& pool : pools) {
    if (pool.bank != bank) continue;
    pool.complete_frees();
    any = pool.trim(0) || any;
  }
  return any;
}

CUresult cuMemAllocAsync(CUdeviceptr* start, std::size_t size, CUstream handle) {
  return serve(__func__, Call::alloc, handle, [&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    Pool& pool = driver.current_pool(stream.context->device);
    return allocate_from(driver, pool, stream, size, out(start));
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* start, std::size_t size, CUmemoryPool pool,
                                 CUstream handle) {
  return serve(__func__, Call::alloc, handle, [&](Driver& driver) {
    return allocate_from(driver, driver.pool(pool), driver.stream(handle), size, out(start));
  });
}

CUresult cuMemFreeAsync(CUdeviceptr start, CUstream handle) {
  return serve(__func__, Call::free, handle, [&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    if (start == 0) return;
    Mapping& mapping = driver.space.at(start);
    if (mapping.kind == Mapping::Kind::graph) {
      return driver.submit(stream, {.frees = driver.graph_memory.block_from(start)});
    }
    require(stream.capture == nullptr, "a capture can free only a graph's allocation");
    if (mapping.kind != Mapping::Kind::pool) return free_mapping(driver, stream, mapping, start);
    require_behind(driver, stream, block_from(driver, start).work, start);
    driver.advance(stream);
    pool_of(driver, start).free(start, stream.handle, stream.work);
  });
}
