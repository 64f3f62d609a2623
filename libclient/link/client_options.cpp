#include "libclient/link/client_options.hpp"

#include <cstdlib>

#include "base/text.hpp"
#include "ipc/socket.hpp"

namespace vrampool {

Result<ClientOptions> ClientOptions::from_environment() {
  TRY_VALUE(job_options, JobOptions::from_environment());
  TRY_VALUE(outer, OuterJob::from_environment());
  ClientOptions options{.socket = socket_path_from_environment(),
                        .job = {.options = job_options, .outer = outer}};
  if (const char* name = std::getenv("VRAMPOOL_JOB"); name != nullptr && !trim(name).empty()) {
    TRY(options.set("job", name));
  }
  return options;
}

Result<> ClientOptions::set(std::string_view key, std::string_view value) {
  const std::string name = lowercase(trim(key));
  if (name == "socket") {
    socket = value;
  } else if (name == "job") {
    TRY(check_name("job name", trim(value)));
    job.name = trim(value);
  } else {
    return job.options.set_typed(name, value);
  }
  return {};
}

}  // namespace vrampool
