#include "cli/launch/private_daemon.hpp"

#include <fcntl.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/text.hpp"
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

}  // namespace

Result<std::unique_ptr<PrivateDaemon>> PrivateDaemon::start(const Signals& signals) {
  std::error_code failure;
  const auto self = std::filesystem::read_symlink("/proc/self/exe", failure);
  if (failure) return os_error(failure.value(), "Cannot find this program's folder");
  TRY_VALUE(folder, make_folder());
  std::unique_ptr<PrivateDaemon> daemon{new PrivateDaemon};
  daemon->folder_ = folder;

  const auto cuda = list_gpus(BackendKind::cuda);
  const std::string backend = to_text(cuda ? BackendKind::cuda : BackendKind::host);
  Launch launch{.command = {self.parent_path() / "vrampoold", "--socket", daemon->socket(),
                            "--backend", backend, "--metrics-listen", "off"},
                .environment = current_environment(),
                .orphan_signal = SIGTERM};
  // Inside a systemd service, these speak of that service.
  for (const char* name : {"NOTIFY_SOCKET", "JOURNAL_STREAM", "WATCHDOG_USEC"}) {
    launch.environment.erase(name);
  }
  launch.log.reset(open((folder / "log").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!launch.log) return os_error(errno, "Cannot make the private daemon's log");
  TRY_VALUE(pid, start_child(launch, signals));
  daemon->pid_ = pid;

  tell(text("A private daemon on the {} backend is at {}.{}", backend, daemon->socket(),
            cuda ? "" : " No GPU can be used: " + cuda.error().message));
  return daemon;
}

PrivateDaemon::~PrivateDaemon() {
  if (pid_ != 0) {
    kill(pid_, SIGTERM);
    const TimePoint deadline = Clock::now() + stop_patience;
    while (!reap(pid_)) {
      if (Clock::now() > deadline) {
        kill(pid_, SIGKILL);
        break;
      }
      std::this_thread::sleep_for(2ms);
    }
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

Result<> PrivateDaemon::check_running() {
  if (pid_ == 0 || !reap(pid_)) return {};
  pid_ = 0;
  std::ostringstream log;
  log << std::ifstream{folder_ / "log"}.rdbuf();
  return error(Status::no_daemon, "The private daemon has ended. Its log:\n{}", log.str());
}

}  // namespace vrampool::cli
