#include "ipc/identity.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

namespace vrampool {
namespace {

std::string command_line() {
  std::string words(max_command_line_bytes, '\0');
  const UniqueFd file{open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC)};
  words.resize(std::max<ssize_t>(read(file.get(), words.data(), words.size()), 1) - 1);
  std::replace(words.begin(), words.end(), '\0', ' ');
  return words;
}

std::string origin() {
  if (const char* job = std::getenv("SLURM_JOB_ID")) return text("Slurm job {:.32}", job);
  std::array<char, HOST_NAME_MAX + 1> host{};
  // A container's host name is its id, or its pod's name.
  if (is_in_container() && gethostname(host.data(), HOST_NAME_MAX) == 0) {
    return text("container {}", host.data());
  }
  return {};
}

}  // namespace

bool is_in_container() {
  return access("/.dockerenv", F_OK) == 0 || access("/run/.containerenv", F_OK) == 0 ||
         std::getenv("KUBERNETES_SERVICE_HOST") != nullptr;
}

void describe_process(wire::JoinT& join) {
  join.origin = origin();
  if (join.launcher) return;
  join.program = program_invocation_short_name;
  join.command = command_line();
}

}  // namespace vrampool
