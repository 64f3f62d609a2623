#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace vrampool {

// Given out by the daemon.
enum class ClientId : uint64_t {};
enum class JobId : uint64_t {};
// A device's position in the daemon's list. It is not a CUDA ordinal.
enum class DeviceId : uint32_t {};

// Given out by each client, so that they stay valid when the daemon is replaced.
enum class ChunkId : uint64_t {};
enum class SegmentId : uint64_t {};
enum class RequestId : uint64_t {};
enum class GraphPoolId : uint64_t { none = 0 };

// A CUstream, or any tag on the host backend.
enum class Stream : uintptr_t { legacy = 0 };

template <class Id>
constexpr uint64_t number(Id id) {
  return static_cast<uint64_t>(id);
}

// Every DeviceId below `count`.
inline std::vector<DeviceId> device_ids(size_t count) {
  std::vector<DeviceId> ids(count);
  for (uint32_t index = 0; index < count; ++index) ids[index] = DeviceId{index};
  return ids;
}

}  // namespace vrampool
