#include "cli/launch/private_daemon.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/text.hpp"
#include "cli/launch/companion.hpp"
#include "cli/launch/visible_gpus.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

constexpr Duration stop_patience = 10s;

Result<std::filesystem::path> make_folder() {
  // Not TMPDIR: schedulers point it at paths too long for a socket, or at network file systems.
  std::string folder = "/tmp/vrampool-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return os_error(errno, "Cannot make a folder in /tmp");
  return std::filesystem::path{folder};
}

Result<pid_t> start_daemon(const std::vector<std::string>& command,
                           const std::filesystem::path& log_path, const Signals& signals) {
  const UniqueFd log{open(log_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
  if (!log) return os_error(errno, "Cannot make the private daemon's log");
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return os_error(errno, "Cannot start the private daemon");
  if (child > 0) return child;

  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) _exit(1);
  dup2(log.get(), STDOUT_FILENO);
  dup2(log.get(), STDERR_FILENO);
  Environment environment = current_environment();
  // Inside a systemd service, these speak of that service.
  for (const char* name : {"NOTIFY_SOCKET", "JOURNAL_STREAM", "WATCHDOG_USEC"}) {
    environment.erase(name);
  }
  become(command, environment, signals);
}

bool reap(pid_t child) { return waitpid(child, nullptr, WNOHANG) == child; }

void stop(pid_t daemon) {
  kill(daemon, SIGTERM);
  const TimePoint deadline = Clock::now() + stop_patience;
  while (!reap(daemon)) {
    if (Clock::now() > deadline) return (void)kill(daemon, SIGKILL);
    std::this_thread::sleep_for(2ms);
  }
}

// Nothing that happens to the daemon is a reason to end the command.
void attend(pid_t daemon, const std::filesystem::path& folder, const Principal& command,
            const Signals& signals) {
  bool runs = true;
  while (runs && !command.has_ended()) {
    command.await_end_or(signals.fd(), -1);
    while (signals.take_fatal() != 0) continue;
    runs = !reap(daemon);
  }
  if (runs) {
    stop(daemon);
  } else {
    std::ostringstream log;
    log << std::ifstream{folder / "log"}.rdbuf();
    tell("The private daemon has ended. Its log:\n" + log.str());
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
}

}  // namespace

Result<PrivateDaemon> PrivateDaemon::start(const Signals& signals) {
  std::error_code failure;
  const auto self = std::filesystem::read_symlink("/proc/self/exe", failure);
  if (failure) return os_error(failure.value(), "Cannot find this program's folder");
  const auto cuda = list_gpus(BackendKind::cuda);
  const std::string backend = to_text(cuda ? BackendKind::cuda : BackendKind::host);
  TRY_VALUE(folder, make_folder());
  PrivateDaemon daemon;
  daemon.folder_ = folder;

  pid_t pid = 0;
  const auto started = start_companion(
      [&]() -> Result<> {
        TRY_VALUE(child,
                  start_daemon({self.parent_path() / "vrampoold", "--socket", daemon.socket(),
                                "--backend", backend, "--metrics-listen", "off"},
                               daemon.folder_ / "log", signals));
        pid = child;
        return {};
      },
      [&](const Principal& command) { attend(pid, daemon.folder_, command, signals); });
  if (!started) {
    std::filesystem::remove_all(daemon.folder_, failure);
    return started.error();
  }
  tell(text("A private daemon on the {} backend is at {}.{}", backend, daemon.socket(),
            cuda ? "" : " No GPU can be used: " + cuda.error().message));
  return daemon;
}

Result<> PrivateDaemon::check_running() const {
  if (access(folder_.c_str(), F_OK) == 0) return {};
  return error(Status::no_daemon, "With no daemon, the command was not started.");
}

}  // namespace vrampool::cli
