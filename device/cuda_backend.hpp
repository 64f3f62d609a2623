#pragma once

#include "device/backend.hpp"

namespace vrampool {

// GPU memory through the driver's virtual memory management calls.
Result<std::unique_ptr<Backend>> open_cuda_backend(Calls calls);

}  // namespace vrampool
