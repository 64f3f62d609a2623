#include "device/backend.hpp"

#include "base/text.hpp"

namespace vrampool {

std::string to_text(BackendKind kind) { return kind == BackendKind::cuda ? "cuda" : "host"; }

Result<BackendKind> parse_backend(std::string_view input) {
  const std::string name = lowercase(trim(input));
  if (name == "cuda") return BackendKind::cuda;
  if (name == "host") return BackendKind::host;
  return error(Status::invalid_argument, "{} is not a backend. Use cuda or host.", quote(input));
}

Result<std::vector<std::string>> devices_to_start_on(Backend& backend) {
  std::vector<std::string> uuids;
  for (int device = 0; device < std::ssize(backend.devices()); ++device) {
    TRY_VALUE(started, backend.has_context(device));
    if (started) return std::vector<std::string>{};
    uuids.push_back(backend.devices()[device].uuid);
  }
  return uuids;
}

}  // namespace vrampool
