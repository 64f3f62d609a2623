#include "libclient/counter/stream_pools.hpp"

namespace vrampool::counter {

void StreamPools::add(CUmemoryPool pool, std::optional<int> device) {
  const Lock lock{mutex_};
  pools_.try_emplace(pool, Pool{device});
}

// Blocks that outlive their pool are measured as memory outside ours.
CUresult StreamPools::destroy(CUmemoryPool pool, const std::function<CUresult()>& call) {
  Lock lock{mutex_};
  auto entry = pools_.extract(pool);
  std::ranges::replace(current_, pool, CUmemoryPool{});
  lock.unlock();
  const CUresult result = call();
  lock.lock();
  if (result != CUDA_SUCCESS) {
    pools_.insert(std::move(entry));
  } else if (entry && entry.mapped().device) {
    note(*entry.mapped().device, entry.mapped().reserved, 0_B);
  }
  return result;
}

std::optional<int> StreamPools::device_of(CUmemoryPool pool, int devices,
                                          const std::function<bool(int)>& is_counted) {
  const Lock lock{mutex_};
  if (const auto known = pools_.find(pool); known != pools_.end()) return known->second.device;
  for (int device = 0; device < devices; ++device) {
    CUmemoryPool found = nullptr;
    if (is_counted(device) && cu_.cuDeviceGetDefaultMemPool(&found, device) == CUDA_SUCCESS &&
        found == pool) {
      return pools_[pool].device = device;
    }
  }
  return std::nullopt;
}

std::optional<Bytes> StreamPools::attribute(CUmemoryPool pool, CUmemPool_attribute which) const {
  // Otherwise this would break a capture, on whichever thread.
  const RelaxedCapture relaxed{cu_};
  cuuint64_t value = 0;
  if (!relaxed || cu_.cuMemPoolGetAttribute(pool, which, &value) != CUDA_SUCCESS)
    return std::nullopt;
  return std::min(Bytes{value}, max_size);
}

bool StreamPools::spares(CUmemoryPool pool, Bytes block) {
  const Lock lock{mutex_};
  return take_spare(pool, block);
}

bool StreamPools::current_spares(int device, Bytes block) {
  const Lock lock{mutex_};
  return take_spare(current_.at(device), block);
}

bool StreamPools::take_spare(CUmemoryPool pool, Bytes block) {
  const auto entry = pools_.find(pool);
  if (entry == pools_.end() || block > entry->second.spare) return false;
  entry->second.spare -= block;
  ++entry->second.allocations;
  return true;
}

void StreamPools::note_current(int device, CUmemoryPool pool) {
  const Lock lock{mutex_};
  current_.at(device) = pool;
}

Bytes StreamPools::growth_for(CUmemoryPool pool, Bytes block, bool has_room) {
  const Lock lock{mutex_};
  const auto entry = pools_.find(pool);
  if (entry == pools_.end()) return block;
  read(pool, entry->second);
  const Bytes used = attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT).value_or(max_size);
  Pool& known = entry->second;
  const Bytes spare = known.was_misjudged && !has_room ? 0_B : known.reserved.beyond(used);
  known.spare = spare.beyond(block);
  known.expected = std::max(known.expected, known.reserved + block.beyond(spare));
  return block.beyond(spare);
}

bool StreamPools::read(CUmemoryPool pool) {
  const Lock lock{mutex_};
  const auto entry = pools_.find(pool);
  if (entry == pools_.end()) return false;
  const Bytes before = entry->second.reserved;
  read(pool, entry->second);
  return entry->second.reserved != before;
}

void StreamPools::read(CUmemoryPool handle, Pool& pool) {
  if (!pool.device) return;
  if (pool.allocations != 0)
    books_.count_allocations(*pool.device, std::exchange(pool.allocations, 0));
  const Bytes now = attribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT).value_or(pool.reserved);
  if (now == pool.reserved) return;
  pool.spare = 0_B;
  pool.was_misjudged |= now > std::exchange(pool.expected, now) + pool_step;
  note(*pool.device, pool.reserved, now);
}

void StreamPools::read_graphs(int device) {
  const Lock lock{mutex_};
  const RelaxedCapture relaxed{cu_};
  cuuint64_t now = 0;
  if (relaxed && cu_.cuDeviceGetGraphMemAttribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
                                                  &now) == CUDA_SUCCESS) {
    note(device, of_graphs_[device], std::min(Bytes{now}, max_size));
  }
}

bool StreamPools::read_all() {
  const Lock lock{mutex_};
  bool any = false;
  for (auto& [handle, pool] : pools_) {
    read(handle, pool);
    any |= !!pool.reserved;
  }
  return any;
}

void StreamPools::trim(int device, CUmemoryPool but) {
  const Lock lock{mutex_};
  for (auto& [handle, pool] : pools_) {
    if (pool.device != device || !pool.reserved || handle == but) continue;
    if (const RelaxedCapture relaxed{cu_}; relaxed) cu_.cuMemPoolTrimTo(handle, 0);
    read(handle, pool);
  }
}

void StreamPools::note(int device, Bytes& reserved, Bytes now) {
  if (now != reserved) books_.change(device, std::exchange(reserved, now), now);
}

}  // namespace vrampool::counter
