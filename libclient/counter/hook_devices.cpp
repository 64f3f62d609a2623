// Contexts, and the card that the program is shown.
#include <cstdio>

#include "libclient/counter/hook.hpp"

namespace vrampool::counter {
namespace {

// The program's first allocation must meet a capacity that counts its context.
template <class Call>
CUresult make_context(Counter& counter, CUdevice device, Call call) {
  if (!counter.counts(device)) return call();
  const bool is_first = !counter.contexts.has_any(device);
  if (is_first) counter.creditor.await_room_for_context(device);
  const CUresult result = call();
  if (result == CUDA_SUCCESS && is_first && !counter.creditor.is_unheard())
    counter.creditor.look(device);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    std::fprintf(
        stderr,
        "vrampool: device %d has no room for this process's CUDA context. `vrampool status` shows "
        "who has it, and `vrampool run --gpus 1` queues for a GPU with room.\n",
        device);
  }
  return result;
}

CUresult retain_primary(Counter& counter, decltype(&cuDevicePrimaryCtxRetain) real, CUcontext* out,
                        CUdevice device) {
  return make_context(counter, device, [&] { return real(out, device); });
}

template <class... Middle>
struct Create {
  static CUresult call(Counter& counter, CUresult (*real)(CUcontext*, Middle..., CUdevice),
                       CUcontext* out, Middle... middle, CUdevice device) {
    const CUresult result =
        make_context(counter, device, [&] { return real(out, middle..., device); });
    if (result == CUDA_SUCCESS) counter.contexts.add(*out, device);
    return result;
  }
};

// A context's blocks and arrays end with it. Handles and pools do not.
CUresult destroy(Counter& counter, decltype(&cuCtxDestroy) real, CUcontext context) {
  const std::optional<int> device = counter.contexts.remove(context);
  const CUresult result = real(context);
  if (device && result == CUDA_SUCCESS) counter.books.end_context(context, *device);
  if (device && result != CUDA_SUCCESS) counter.contexts.add(context, *device);
  return result;
}

CUresult release_primary(Counter& counter, decltype(&cuDevicePrimaryCtxRelease) real,
                         CUdevice device) {
  const CUresult result = real(device);
  if (result == CUDA_SUCCESS && !counter.contexts.has_primary(device))
    counter.books.end_context(nullptr, device);
  return result;
}

CUresult reset_primary(Counter& counter, decltype(&cuDevicePrimaryCtxReset) real, CUdevice device) {
  const CUresult result = real(device);
  if (result == CUDA_SUCCESS) counter.books.end_context(nullptr, device);
  return result;
}

CUresult total(Counter& counter, decltype(&cuDeviceTotalMem) real, size_t* out, CUdevice device) {
  const CUresult result = real(out, device);
  if (result == CUDA_SUCCESS && counter.counts(device)) *out = counter.total(device).count();
  return result;
}

CUresult free_and_total(Counter& counter, decltype(&cuMemGetInfo) real, size_t* free,
                        size_t* total) {
  const CUresult result = real(free, total);
  const auto place = result == CUDA_SUCCESS ? counter.contexts.current() : std::nullopt;
  if (!place || !counter.counts(place->device)) return result;
  const Bytes shown = counter.total(place->device);
  counter.pools.read_all();
  if (free != nullptr) *free = counter.creditor.free(place->device, shown, Bytes{*free}).count();
  if (total != nullptr) *total = shown.count();
  return result;
}

}  // namespace

void hook_devices(const preload::Switchboard& switchboard) {
  hook<retain_primary>(switchboard, {"cuDevicePrimaryCtxRetain"});
  hook<release_primary>(switchboard, {"cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxRelease_v2"});
  hook<reset_primary>(switchboard, {"cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxReset_v2"});
  hook<Create<unsigned>::call>(switchboard, {"cuCtxCreate_v2"});
  hook<Create<CUexecAffinityParam*, int, unsigned>::call>(switchboard, {"cuCtxCreate_v3"});
  hook<Create<CUctxCreateParams*, unsigned>::call>(switchboard, {"cuCtxCreate_v4"});
  hook<destroy>(switchboard, {"cuCtxDestroy", "cuCtxDestroy_v2"});
  hook<total>(switchboard, {"cuDeviceTotalMem_v2"});
  hook<free_and_total>(switchboard, {"cuMemGetInfo_v2"});
}

}  // namespace vrampool::counter
