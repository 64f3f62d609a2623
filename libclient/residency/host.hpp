// What the host has to say about a pause.
#pragma once

#include <filesystem>

#include "base/result.hpp"

namespace vrampool {

// Fails unless the process can touch `bytes` more, and leave a reserve, within the machine's
// available memory and the limit of each cgroup that it is in. That an mmap succeeds shows nothing.
Result<> check_host_room(Bytes bytes, const std::filesystem::path& root = "/");

// Fails if the process has a device open through which GPU memory is reached with no CUDA call.
Result<> check_open_devices(const std::filesystem::path& root = "/");

}  // namespace vrampool
