// Linear, pitched and managed memory, and arrays: what one call makes and one frees.
//
// The first versions of these calls have 32-bit pointers, and work in no context of today's.
#include "libclient/counter/hook.hpp"
#include "libclient/counter/sizes.hpp"

namespace vrampool::counter {
namespace {

Address key_of(CUdeviceptr pointer) { return pointer; }
Address key_of(const void* array) { return reinterpret_cast<Address>(array); }

// `taken` gives the block's bytes once the driver has made it.
template <class Key, class Call, class Taken>
CUresult allocate(Counter& counter, Key* out, Bytes expected, Call call, Taken taken) {
  const auto place = counter.contexts.current();
  if (out == nullptr || !expected || expected >= max_size || !place ||
      !counter.counts(place->device)) [[unlikely]] {
    return call();
  }
  const int device = place->device;
  const Bytes page = counter.granule(device);
  return counter.with_credit(
      {device, size_of_block(expected, page), expected}, call, [&](Bytes begun) {
        const Bytes live = taken();
        counter.books.end(begun, key_of(*out),
                          {device, live, size_of_block(live, page), place->context});
      });
}

template <class Key, class Call>
CUresult allocate(Counter& counter, Key* out, Bytes bytes, Call call) {
  return allocate(counter, out, bytes, call, [&] { return bytes; });
}

CUresult linear(Counter& counter, decltype(&cuMemAlloc) real, CUdeviceptr* out, size_t bytes) {
  return allocate(counter, out, Bytes{bytes}, [&] { return real(out, bytes); });
}

CUresult pitched(Counter& counter, decltype(&cuMemAllocPitch) real, CUdeviceptr* out, size_t* pitch,
                 size_t width, size_t height, unsigned element) {
  const Bytes likely_pitch = std::min(Bytes{width}, max_size).round_up(512_B);
  return allocate(
      counter, out, bytes_of_rows(likely_pitch.count(), height),
      [&] { return real(out, pitch, width, height, element); },
      [&] { return bytes_of_rows(*pitch, height); });
}

// It takes a GPU's memory only where it is touched, and makes way for any other.
CUresult managed(Counter& counter, decltype(&cuMemAllocManaged) real, CUdeviceptr* out,
                 size_t bytes, unsigned flags) {
  const CUresult result = real(out, bytes, flags);
  const auto place = result == CUDA_SUCCESS ? counter.contexts.current() : std::nullopt;
  if (place && counter.counts(place->device) && *out != 0) {
    counter.books.add_managed(
        *out, {place->device, Bytes{bytes}, Bytes{bytes}, place->context, /*managed=*/true});
  }
  return result;
}

CUresult array(Counter& counter, decltype(&cuArrayCreate) real, CUarray* out,
               const CUDA_ARRAY_DESCRIPTOR* shape) {
  const Bytes bytes =
      shape != nullptr
          ? bytes_of_array({shape->Width, shape->Height, 0, shape->Format, shape->NumChannels})
          : 0_B;
  return allocate(counter, out, bytes, [&] { return real(out, shape); });
}

CUresult array_3d(Counter& counter, decltype(&cuArray3DCreate) real, CUarray* out,
                  const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return allocate(counter, out, shape != nullptr ? bytes_of_array(*shape) : 0_B,
                  [&] { return real(out, shape); });
}

CUresult mipmapped(Counter& counter, decltype(&cuMipmappedArrayCreate) real, CUmipmappedArray* out,
                   const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  return allocate(counter, out, shape != nullptr ? bytes_of_array(*shape, levels) : 0_B,
                  [&] { return real(out, shape, levels); });
}

template <class... Arguments>
struct Free {
  // The first argument is the block.
  static CUresult call(Counter& counter, CUresult (*real)(Arguments...), Arguments... arguments) {
    const Address key = key_of(std::get<0>(std::tuple{arguments...}));
    const std::optional<Block> block = counter.books.begin_free(key);
    const CUresult result = real(arguments...);
    if (block) counter.books.end_free(key, *block, result == CUDA_SUCCESS);
    return result;
  }
};

}  // namespace

void hook_blocks(const preload::Switchboard& switchboard) {
  hook<linear>(switchboard, {"cuMemAlloc_v2"});
  hook<pitched>(switchboard, {"cuMemAllocPitch_v2"});
  hook<managed>(switchboard, {"cuMemAllocManaged"});
  hook<array>(switchboard, {"cuArrayCreate_v2"});
  hook<array_3d>(switchboard, {"cuArray3DCreate_v2"});
  hook<mipmapped>(switchboard, {"cuMipmappedArrayCreate"});
  hook<Free<CUdeviceptr>::call>(switchboard, {"cuMemFree_v2"});
  // It takes cuMemAlloc's blocks too.
  hook<Free<CUdeviceptr, CUstream>::call>(switchboard, {"cuMemFreeAsync", "cuMemFreeAsync_ptsz"});
  hook<Free<CUarray>::call>(switchboard, {"cuArrayDestroy"});
  hook<Free<CUmipmappedArray>::call>(switchboard, {"cuMipmappedArrayDestroy"});
}

}  // namespace vrampool::counter
