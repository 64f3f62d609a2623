#include "daemon/system/config.hpp"

#include "tests/fuzz/target.hpp"

using namespace vrampool;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto config = parse_config(fuzz::as_text(data, size), "fuzzed.toml");
  if (config) {
    fuzz::require(config->policy.headroom.of(max_size) <= max_size && config->policy.wait >= 0s,
                  "settings are bounded");
  } else {
    fuzz::require(config.error().message.find("fuzzed.toml") != std::string::npos,
                  "an error names the file");
  }
  return 0;
}
