// Making, choosing and asking about stream-ordered pools.
#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;

Pool& Driver::default_pool(CUdevice ordinal) {
  const int gpu = device(ordinal).gpu;
  if (default_pools[ordinal] == nullptr)
    default_pools[ordinal] = &pools.emplace_back(*this, gpu, 0);
  return *default_pools[ordinal];
}

Pool& Driver::current_pool(CUdevice ordinal) {
  Pool& otherwise = default_pool(ordinal);
  return chosen_pools[ordinal] != nullptr ? *chosen_pools[ordinal] : otherwise;
}

namespace {

// Null unless the attribute is one of the policies of reuse.
int* policy_of(Pool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
      return &pool.follows_events;
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
      return &pool.opportunistic;
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
      return &pool.adds_dependencies;
    default:
      return nullptr;
  }
}

std::uint64_t bytes_of(const Pool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return pool.release_threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
      return pool.reserved();
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return pool.most_reserved;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return pool.used();
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return pool.most_used;
    default:
      refuse(CUDA_ERROR_INVALID_VALUE, "no attribute ", attribute);
  }
}

void set_bytes(Pool& pool, CUmemPool_attribute attribute, std::uint64_t bytes) {
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool.release_threshold = bytes;
  } else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && bytes == 0) {
    pool.most_reserved = pool.reserved();
  } else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && bytes == 0) {
    pool.most_used = pool.used();
  } else {
    refuse(CUDA_ERROR_INVALID_VALUE, "attribute ", attribute, " cannot be set to ", bytes);
  }
}

}  // namespace

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* handle, CUdevice device) {
  return serve(__func__, Call::other, OnDevice{device},
               [&](Driver& driver) { out(handle) = driver.default_pool(device).handle; });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* handle, CUdevice device) {
  return serve(__func__, Call::other, OnDevice{device},
               [&](Driver& driver) { out(handle) = driver.current_pool(device).handle; });
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle) {
  return serve(__func__, Call::other, OnDevice{device}, [&](Driver& driver) {
    Pool& pool = driver.pool(handle);
    require(pool.bank == driver.device(device).gpu, "the pool is not of device ", device);
    driver.chosen_pools[device] = &pool;
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    CUmemoryPool& result = out(handle);
    // Managed pools, pools of any host node, and sharing: allowed, but not simulated.
    if (out(properties).allocType == CU_MEM_ALLOCATION_TYPE_MANAGED ||
        properties->location.type == CU_MEM_LOCATION_TYPE_HOST ||
        properties->handleTypes != CU_MEM_HANDLE_TYPE_NONE) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED, "the type must be PINNED");
    const int bank = driver.bank_at(properties->location);
    result = driver.pools.emplace_back(driver, bank, properties->maxSize).handle;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    Pool& pool = driver.pool(handle);
    require(std::ranges::count(driver.default_pools, &pool) == 0,
            "a default pool cannot be destroyed");
    std::ranges::replace(driver.chosen_pools, &pool, nullptr);
    pool.destroyed = true;
    driver.release_destroyed_pools();
  });
}

// cuda.h does not say that these two break a capture. NVIDIA's cuda-python does, in its report
// 2834.

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    driver.check_capture_mode();
    Pool& pool = driver.pool(handle);
    if (const int* policy = policy_of(pool, attribute)) {
      out(static_cast<int*>(value)) = *policy;
    } else {
      out(static_cast<cuuint64_t*>(value)) = bytes_of(pool, attribute);
    }
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    driver.check_capture_mode();
    Pool& pool = driver.pool(handle);
    if (int* policy = policy_of(pool, attribute)) {
      *policy = out(static_cast<int*>(value));
    } else {
      set_bytes(pool, attribute, out(static_cast<cuuint64_t*>(value)));
    }
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, std::size_t keep) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) { driver.pool(handle).trim(keep); });
}
