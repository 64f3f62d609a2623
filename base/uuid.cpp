#include "base/uuid.hpp"

#include <random>

#include "base/format.hpp"

#include "base/text.hpp"

namespace vrampool {

std::string gpu_uuid_text(const std::array<uint8_t, 16>& bytes) {
  std::string result = "GPU";
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) result += '-';
    result += text("{:02x}", bytes[i]);
  }
  return result;
}

std::string gpu_label(std::optional<unsigned> index, const std::string& uuid) {
  return index ? text("GPU {} ({})", *index, uuid) : uuid;
}

std::string random_token() {
  std::random_device source{"/dev/urandom"};
  return text("{:08x}{:08x}{:08x}{:08x}", source(), source(), source(), source());
}

std::string as_gpu_uuid(std::string_view name) {
  std::string uuid{name};
  if (lowercase(name).starts_with("mig-")) uuid.replace(0, 3, "GPU");
  return uuid;
}

}  // namespace vrampool
