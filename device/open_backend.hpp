#pragma once

#include "device/cuda_backend.hpp"
#include "device/host_backend.hpp"

namespace vrampool {

inline Result<std::unique_ptr<Backend>> open_backend(BackendKind kind, Calls calls = Calls::own) {
  if (kind == BackendKind::cuda) return open_cuda_backend(calls);
  return open_host_backend();
}

}  // namespace vrampool
