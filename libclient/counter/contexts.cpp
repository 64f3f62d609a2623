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
  // Another device's may get its address.
  if (entry) of_streams_.at(entry.mapped()) = nullptr;
  return entry ? std::optional{entry.mapped()} : std::nullopt;
}

CUcontext Contexts::current_if_made() const {
  CUcontext context = nullptr;
  cu_.cuCtxGetCurrent(&context);
  const Lock lock{mutex_};
  return made_.contains(context) ? context : nullptr;
}

std::optional<int> Contexts::device_of(CUstream stream) {
  CUdevice device = 0;
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    return cu_.cuCtxGetDevice(&device) == CUDA_SUCCESS ? std::optional{device} : std::nullopt;
  }
  CUcontext context = nullptr;
  if (cu_.cuStreamGetCtx(stream, &context) != CUDA_SUCCESS) return std::nullopt;
  const auto known =
      std::ranges::find(of_streams_, context, [](const auto& each) { return each.load(); });
  if (known != of_streams_.end()) return static_cast<int>(known - of_streams_.begin());

  if (cu_.cuCtxPushCurrent(context) != CUDA_SUCCESS) return std::nullopt;
  const CUresult found = cu_.cuCtxGetDevice(&device);
  CUcontext popped = nullptr;
  cu_.cuCtxPopCurrent(&popped);
  if (found != CUDA_SUCCESS) return std::nullopt;
  of_streams_.at(device) = context;
  return device;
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
