#include "libclient/named/reach.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace vrampool {

std::optional<int> ordinal_of(const Backend& backend, const std::string& uuid) {
  const auto devices = backend.devices();
  const auto found = std::ranges::find(devices, uuid, &DeviceInfo::uuid);
  if (found == devices.end()) return std::nullopt;
  return static_cast<int>(found - devices.begin());
}

Result<int> choose_device(const Backend& backend, std::string_view name,
                          std::span<const std::string> devices, bool replicated,
                          std::optional<int> wanted) {
  if (wanted && !replicated) return *wanted;
  std::string all;
  for (const std::string& uuid : devices) {
    const auto ordinal = ordinal_of(backend, uuid);
    if (ordinal && wanted.value_or(*ordinal) == *ordinal) return *ordinal;
    all += text("{}{}", all.empty() ? "" : ", ", uuid);
  }
  if (wanted) {
    return error(Status::unsupported,
                 "Segment {} has no replica on device {}, only on {}. Create it with that device "
                 "among its `devices`.",
                 quote(name), *wanted, all);
  }
  return error(Status::unsupported,
               "Segment {} lies on {}, which this process does not see. Check "
               "CUDA_VISIBLE_DEVICES.",
               quote(name), all);
}

Result<> check_reach(Backend& backend, std::string_view name, std::span<const std::string> devices,
                     std::optional<int> reader) {
  for (const std::string& uuid : devices) {
    const auto owner = ordinal_of(backend, uuid);
    if (!owner) {
      return error(Status::unsupported,
                   "Segment {} has memory on {}, which this process does not see. Add that to "
                   "CUDA_VISIBLE_DEVICES.",
                   quote(name), uuid);
    }
    if (!reader) continue;
    TRY_VALUE(linked, backend.can_access(*reader, *owner));
    if (!linked) {
      return error(Status::unsupported,
                   "Segment {} has memory on device {}, to which device {} has no peer link (see "
                   "`nvidia-smi topo -p2p r`). Create it with the placement `replicated`.",
                   quote(name), *owner, *reader);
    }
  }
  return {};
}

}  // namespace vrampool
