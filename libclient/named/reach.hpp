// Which of this process's devices can use a named segment. `name` is the segment's, for messages,
// and `devices` are the UUIDs of those that it lies on.
#pragma once

#include <optional>

#include "device/backend.hpp"

namespace vrampool {

// This process's ordinal for the device, if it sees it.
std::optional<int> ordinal_of(const Backend& backend, const std::string& uuid);

// The device to map it for. `wanted` is the caller's choice, if it made one.
Result<int> choose_device(const Backend& backend, std::string_view name,
                          std::span<const std::string> devices, bool replicated,
                          std::optional<int> wanted);

// That this process sees them all, and that `reader`, if given, has a link to each.
Result<> check_reach(Backend& backend, std::string_view name, std::span<const std::string> devices,
                     std::optional<int> reader);

}  // namespace vrampool
