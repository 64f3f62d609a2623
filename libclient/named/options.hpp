// What a caller asks of a named segment. <vrampool/segment.h> lists the keys.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/array.hpp"

namespace vrampool {

struct SegmentOptions {
  // On failure nothing changes.
  Result<> set(std::string_view key, std::string_view value);

  // Of this opening. A duration that is unset has no end.
  std::string owner;  // empty: the caller
  bool create = false;
  std::optional<int> device;
  bool write = false;
  std::optional<Duration> wait = 30min;
  std::optional<Dtype> dtype;
  std::optional<Shape> shape;

  // Of a new segment.
  std::vector<int> devices;
  bool all_devices = false;
  bool replicated = false;
  Bytes host_after = max_size;
  std::optional<Bytes> most;
  std::optional<Duration> keep = 0s;
  bool reloadable = false;
  mode_t mode = 0600;
  std::optional<gid_t> group;
};

}  // namespace vrampool
