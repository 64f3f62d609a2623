#include "cli/launch/visible_gpus.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <iterator>
#include <sstream>

#include "base/quantity.hpp"
#include "base/text.hpp"
#include "device/open_backend.hpp"

namespace vrampool::cli {
namespace {

// A status, and then the UUIDs or the message.
[[noreturn]] void report_gpus(BackendKind kind, Mask mask, const UniqueFd& pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // So that Ctrl-C ends a driver that is slow to start.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (mask == Mask::ignored) unsetenv(visible_devices);
  const auto backend = open_backend(kind);
  std::string report = text("{}\n", static_cast<int>(backend.status()));
  if (backend) {
    for (const DeviceInfo& device : (*backend)->devices()) report += device.uuid + '\n';
  } else {
    report += backend.error().message;
  }
  _exit(write(pipe.get(), report.data(), report.size()) == std::ssize(report) ? 0 : 1);
}

}  // namespace

Result<Gpus> list_gpus(BackendKind kind, Mask mask) {
  constexpr std::string_view action = "Cannot ask the driver for its GPUs";
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return os_error(errno, action);
  const UniqueFd from{ends[0]};
  UniqueFd to{ends[1]};
  const pid_t child = fork();
  if (child < 0) return os_error(errno, action);
  if (child == 0) report_gpus(kind, mask, to);
  to.reset();

  std::stringstream report;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(from.get(), buffer.data(), buffer.size())) > 0;) {
    report.write(buffer.data(), size);
  }
  int ending = 0;
  waitpid(child, &ending, 0);
  int status = 0;
  if (ending != 0 || !(report >> status >> std::ws)) {
    return error(Status::driver,
                 "{}: the process that asked it died. Check that `nvidia-smi` works.", action);
  }
  if (status != 0)
    return Error{static_cast<Status>(status), {std::istreambuf_iterator{report}, {}}};
  return Gpus{std::istream_iterator<std::string>{report}, {}};
}

// Ordinals where possible, since some programs can read nothing else. An instance of a GPU in MIG
// mode has none.
Result<std::string> mask_for(const Gpus& chosen, const Gpus& seen) {
  const char* const mask = std::getenv(visible_devices);
  std::istringstream entries{mask != nullptr ? mask : ""};
  std::optional<Gpus> all;
  std::string narrowed;
  for (size_t ordinal = 0; ordinal < seen.size(); ++ordinal) {
    std::string entry = std::to_string(ordinal);
    if (mask != nullptr) std::getline(entries, entry, ',');
    if (std::ranges::count(chosen, seen[ordinal]) == 0) continue;
    if (!parse_integer(entry, 0, INT32_MAX) && !trim(entry).starts_with("MIG-")) {
      if (!all) {
        TRY_VALUE(unmasked, list_gpus(BackendKind::cuda, Mask::ignored));
        all = std::move(unmasked);
      }
      const auto found = std::ranges::find(*all, seen[ordinal]);
      if (found != all->end()) entry = std::to_string(found - all->begin());
    }
    narrowed += text("{}{}", narrowed.empty() ? "" : ",", trim(entry));
  }
  return narrowed;
}

}  // namespace vrampool::cli
