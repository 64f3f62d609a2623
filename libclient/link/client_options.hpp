#pragma once

#include "ipc/job_options.hpp"

namespace vrampool {

struct ClientOptions {
  std::string socket;
  JobChoice job;
  // It is the preload's. It holds credit instead of chunks.
  bool counter = false;
  // It keeps the preload's gate.
  bool gated = false;

  static Result<ClientOptions> from_environment();
  Result<> set(std::string_view key, std::string_view value);
};

}  // namespace vrampool
