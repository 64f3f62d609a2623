// Which GPUs a command will see. Only the driver knows, and it is asked in a child that ends at
// once: `run` may wait for days, and would keep the driver open, and its threads, all that time.
#pragma once

#include "device/backend.hpp"

namespace vrampool::cli {

constexpr const char* visible_devices = "CUDA_VISIBLE_DEVICES";

// UUIDs, by ordinal.
using Gpus = std::vector<std::string>;
enum class Mask : uint8_t { applied, ignored };

// `mask` is CUDA_VISIBLE_DEVICES. Call it while this process has one thread.
Result<Gpus> list_gpus(BackendKind kind, Mask mask = Mask::applied);

// The CUDA_VISIBLE_DEVICES that shows only the `chosen` of the `seen` GPUs, in their order there.
Result<std::string> mask_for(const Gpus& chosen, const Gpus& seen);

}  // namespace vrampool::cli
