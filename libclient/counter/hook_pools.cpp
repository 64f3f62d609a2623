// Stream-ordered pools.
#include "libclient/counter/hook.hpp"

namespace vrampool::counter {
namespace {

// In a capture the call only adds a node. Graphs are read every second.
template <bool per_thread>
bool allocates_now(const Counter& counter, CUstream stream) {
  CUstreamCaptureStatus status{};
  return counter.driver.cuStreamIsCapturing(
             per_thread && stream == nullptr ? CU_STREAM_PER_THREAD : stream, &status) ==
             CUDA_SUCCESS &&
         status == CU_STREAM_CAPTURE_STATUS_NONE;
}

// A pool grows in steps of its own, so it is charged a guess before the call, and the rest after.
template <class Call>
CUresult allocate(Counter& counter, CUmemoryPool pool, Bytes block, Call call) {
  const std::optional<int> device = counter.pools.device_of(
      pool, counter.device_count(), [&](int each) { return counter.counts(each); });
  if (!device || !block || block >= max_size) return call();
  const auto made = [&](Bytes begun) {
    const bool has_changed = counter.pools.read(pool);
    counter.books.end(begun, /*key=*/0, {*device});
    if (has_changed) counter.creditor.settle(*device);
  };
  const Bytes growth = counter.pools.growth_for(pool, block, counter.creditor.has_room(*device));
  return counter.with_credit({*device, growth, block}, call, made, pool);
}

template <bool per_thread>
CUresult from_pool(Counter& counter, decltype(&cuMemAllocFromPoolAsync) real, CUdeviceptr* out,
                   size_t bytes, CUmemoryPool pool, CUstream stream) {
  const auto call = [&] { return real(out, bytes, pool, stream); };
  if (counter.pools.spares(pool, Bytes{bytes})) return call();
  return allocates_now<per_thread>(counter, stream) ? allocate(counter, pool, Bytes{bytes}, call)
                                                    : call();
}

template <bool per_thread>
CUresult from_current_pool(Counter& counter, decltype(&cuMemAllocAsync) real, CUdeviceptr* out,
                           size_t bytes, CUstream stream) {
  const auto call = [&] { return real(out, bytes, stream); };
  const std::optional<int> device =
      counter.device_count() == 1 ? 0 : counter.contexts.device_of(stream);
  CUmemoryPool pool = nullptr;
  if (!device || !counter.counts(*device) || counter.pools.current_spares(*device, Bytes{bytes}) ||
      !allocates_now<per_thread>(counter, stream) ||
      counter.driver.cuDeviceGetMemPool(&pool, *device) != CUDA_SUCCESS) {
    return call();
  }
  counter.pools.note_current(*device, pool);
  return allocate(counter, pool, Bytes{bytes}, call);
}

template <class... Arguments>
struct SetCurrent {
  static CUresult call(Counter& counter, CUresult (*real)(Arguments...), Arguments... arguments) {
    const CUresult result = real(arguments...);
    for (int device = 0; device < counter.device_count(); ++device)
      counter.pools.note_current(device, nullptr);
    return result;
  }
};

CUresult create(Counter& counter, decltype(&cuMemPoolCreate) real, CUmemoryPool* out,
                const CUmemPoolProps* properties) {
  const CUresult result = real(out, properties);
  if (result != CUDA_SUCCESS) return result;
  const auto [type, device] = properties->location;
  const bool counts = properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                      type == CU_MEM_LOCATION_TYPE_DEVICE && counter.counts(device);
  counter.pools.add(*out, counts ? std::optional{device} : std::nullopt);
  return result;
}

CUresult destroy(Counter& counter, decltype(&cuMemPoolDestroy) real, CUmemoryPool pool) {
  return counter.pools.destroy(pool, [&] { return real(pool); });
}

CUresult trim(Counter& counter, decltype(&cuMemPoolTrimTo) real, CUmemoryPool pool, size_t kept) {
  const CUresult result = real(pool, kept);
  counter.pools.read(pool);
  return result;
}

}  // namespace

void hook_pools(const preload::Switchboard& switchboard) {
  hook<from_pool<false>>(switchboard, {"cuMemAllocFromPoolAsync"});
  hook<from_pool<true>>(switchboard, {"cuMemAllocFromPoolAsync_ptsz"});
  hook<from_current_pool<false>>(switchboard, {"cuMemAllocAsync"});
  hook<from_current_pool<true>>(switchboard, {"cuMemAllocAsync_ptsz"});
  hook<SetCurrent<CUdevice, CUmemoryPool>::call>(switchboard, {"cuDeviceSetMemPool"});
  hook<SetCurrent<CUmemLocation*, CUmemAllocationType, CUmemoryPool>::call>(switchboard,
                                                                            {"cuMemSetMemPool"});
  hook<create>(switchboard, {"cuMemPoolCreate"});
  hook<destroy>(switchboard, {"cuMemPoolDestroy"});
  hook<trim>(switchboard, {"cuMemPoolTrimTo"});
}

}  // namespace vrampool::counter
