// The program's own virtual memory management.
#include "libclient/counter/hook.hpp"

namespace vrampool::counter {
namespace {

using Handle = Handles::Handle;

// NCCL probes for host memory in this way, and must get the driver's own answer.
CUresult create(Counter& counter, decltype(&cuMemCreate) real, Handle* out, size_t bytes,
                const CUmemAllocationProp* properties, unsigned long long flags) {
  const auto call = [&] { return real(out, bytes, properties, flags); };
  const Bytes size{bytes};
  if (out == nullptr || !size || size >= max_size || properties == nullptr ||
      properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
      !counter.counts(properties->location.id)) {
    return call();
  }
  const Block block{properties->location.id, size, size};
  return counter.with_credit({block.device, size, size}, call, [&](Bytes begun) {
    counter.books.end(begun, /*key=*/0, block);
    counter.handles.add(*out, block);
  });
}

CUresult retain(Counter& counter, decltype(&cuMemRetainAllocationHandle) real, Handle* out,
                void* address) {
  const CUresult result = real(out, address);
  if (result == CUDA_SUCCESS) counter.handles.retain(*out, reinterpret_cast<Address>(address));
  return result;
}

CUresult release(Counter& counter, decltype(&cuMemRelease) real, Handle handle) {
  return counter.handles.release(handle, [&] { return real(handle); });
}

CUresult map(Counter& counter, decltype(&cuMemMap) real, CUdeviceptr address, size_t bytes,
             size_t offset, Handle handle, unsigned long long flags) {
  const CUresult result = real(address, bytes, offset, handle, flags);
  if (result == CUDA_SUCCESS) counter.handles.map(handle, address, Bytes{bytes});
  return result;
}

CUresult unmap(Counter& counter, decltype(&cuMemUnmap) real, CUdeviceptr address, size_t bytes) {
  return counter.handles.unmap(address, Bytes{bytes}, [&] { return real(address, bytes); });
}

}  // namespace

void hook_vmm(const preload::Switchboard& switchboard) {
  hook<create>(switchboard, {"cuMemCreate"});
  hook<retain>(switchboard, {"cuMemRetainAllocationHandle"});
  hook<release>(switchboard, {"cuMemRelease"});
  hook<map>(switchboard, {"cuMemMap"});
  hook<unmap>(switchboard, {"cuMemUnmap"});
}

}  // namespace vrampool::counter
