#include "libclient/counter/contexts.hpp"

#include <algorithm>

namespace vrampool::counter {

void Contexts::add(CUcontext context, int device) {
  const Lock lock{mutex_};
  made_[context] = device;
  any_made_ = true;
}

std::optional<int> Contexts::remove(CUcontext context) {
  const Lock lock{mutex_};
  const auto entry = made_.extract(context);
  return entry ? std::optional{entry.mapped()} : std::nullopt;
}

CUcontext Contexts::current_if_made() const {
  CUcontext context = nullptr;
  cu_.cuCtxGetCurrent(&context);
  const Lock lock{mutex_};
  return made_.contains(context) ? context : nullptr;
}

std::optional<int> Contexts::device_of(CUstream stream) const {
  CUcontext context = nullptr;
  const bool is_default =
      stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  if (!is_default && (cu_.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS ||
                      cu_.cuCtxPushCurrent(context) != CUDA_SUCCESS)) {
    return std::nullopt;
  }
  CUdevice device = 0;
  const CUresult found = cu_.cuCtxGetDevice(&device);
  if (!is_default) cu_.cuCtxPopCurrent(&context);
  return found == CUDA_SUCCESS ? std::optional{device} : std::nullopt;
}

bool Contexts::has_primary(int device) const {
  unsigned flags = 0;
  int active = 0;
  return cu_.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && active != 0;
}

bool Contexts::has_any(int device) const {
  if (has_primary(device)) return true;
  const Lock lock{mutex_};
  return std::ranges::any_of(made_, [&](const auto& each) { return each.second == device; });
}

}  // namespace vrampool::counter
