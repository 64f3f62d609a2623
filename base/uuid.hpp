#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace vrampool {

// A device's identity as NVIDIA's tools print it: "GPU-5e0a1c3b-...".
std::string gpu_uuid_text(const std::array<uint8_t, 16>& bytes);

// "GPU 3 (GPU-5e0a1c3b-...)", or the UUID alone where nvidia-smi has no index for it.
std::string gpu_label(std::optional<unsigned> index, const std::string& uuid);

// 128 random bits in hex.
std::string random_token();

// NVML and nvidia-smi begin a MIG instance's UUID with "MIG-", where gpu_uuid_text() has "GPU-".
// Any other text comes back as it is.
std::string as_gpu_uuid(std::string_view name);

}  // namespace vrampool
