#include "cli/launch/companion.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <vector>

namespace vrampool::cli {
namespace {

// Linux's own, which the headers of older systems lack: pidfd_open, and PIDFD_GET_INFO.
constexpr long pidfd_open_call = 434;
struct PidfdInfo {
  static constexpr uint64_t exit = 1 << 3;

  uint64_t mask = exit;
  uint64_t cgroup = 0;
  std::array<uint32_t, 11> ids{};
  int32_t exit_code = 0;
};
constexpr unsigned long get_info = _IOWR(0xFF, 11, PidfdInfo);

// How often to look, with no pidfd.
constexpr int look_period_ms = 20;

// The fields of proc_pid_stat(5) by their numbers there, from the third on. Empty once the process
// has been reaped.
std::vector<std::string> fields_of(const UniqueFd& stat) {
  std::string line(4096, '\0');
  line.resize(std::max<ssize_t>(pread(stat.get(), line.data(), line.size(), 0), 0));
  if (line.empty()) return {};
  std::istringstream words{"0 pid name " + line.substr(line.rfind(')') + 1)};
  return {std::istream_iterator<std::string>{words}, {}};
}
constexpr size_t state_field = 3;
constexpr size_t threads_field = 20;
constexpr size_t exit_code_field = 52;

// Gives 0 in the new process. A child would be in the way of a command that waits for all of its
// own, so this is an orphan. Orphans go to a container's first process, though. That one gets a
// child that sends no SIGCHLD, which wait() passes over.
Result<pid_t> fork_apart() {
  const bool is_first = getpid() == 1;
  const auto child = static_cast<pid_t>(is_first ? syscall(SYS_clone, 0, 0, 0, 0, 0) : fork());
  if (child < 0) return os_error(errno, "Cannot start a process");
  if (child == 0) setsid();
  if (is_first) return child;
  if (child == 0 && fork() != 0) _exit(0);
  if (child != 0) waitpid(child, nullptr, 0);
  return child;
}

// What this program has opened itself would close on exec, and what it has inherited would not.
void drop_inherited_files() {
  std::vector<int> fds;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd", ignored}) {
    fds.push_back(std::stoi(entry.path().filename()));
  }
  const UniqueFd nothing{open("/dev/null", O_RDWR | O_CLOEXEC)};
  for (const int fd : fds) {
    if (fd == STDERR_FILENO || fcntl(fd, F_GETFD) != 0) continue;
    fd < STDERR_FILENO ? dup2(nothing.get(), fd) : close(fd);
  }
}

}  // namespace

Result<Principal> Principal::of_this_process() {
  Principal self;
  self.stat_.reset(open("/proc/self/stat", O_RDONLY | O_CLOEXEC));
  if (!self.stat_) return os_error(errno, "Cannot read /proc/self/stat");
  self.io_.reset(open("/proc/self/io", O_RDONLY | O_CLOEXEC));
  self.pidfd_.reset(static_cast<int>(syscall(pidfd_open_call, getpid(), 0)));
  return self;
}

void Principal::await_end_or(int fd, int milliseconds) const {
  if (!pidfd_ && (milliseconds < 0 || milliseconds > look_period_ms)) milliseconds = look_period_ms;
  std::array<pollfd, 2> watched{{{pidfd_.get(), POLLIN}, {fd, POLLIN}}};
  poll(watched.data(), watched.size(), milliseconds);
}

bool Principal::has_ended() const {
  if (pollfd ended{pidfd_.get(), POLLIN}; pidfd_) return poll(&ended, 1, 0) > 0;
  const auto fields = fields_of(stat_);
  // A first thread that has ended is a zombie while the others run.
  return fields.size() <= threads_field ||
         (fields[state_field] == "Z" && fields[threads_field] == "1");
}

// It must not wait for the reaping, since the parent may be waiting for standard error to close.
std::optional<int> Principal::wait_status() const {
  const auto fields = fields_of(stat_);
  // Of a program that has changed its user, the code reads as 0, and the other file not at all.
  if (char any = 0; fields.size() > exit_code_field && pread(io_.get(), &any, 1, 0) == 1) {
    return std::stoi(fields[exit_code_field]);
  }
  PidfdInfo info;
  const bool is_known = ioctl(pidfd_.get(), get_info, &info) == 0 && (info.mask & info.exit) != 0;
  return is_known ? std::optional{info.exit_code} : std::nullopt;
}

Result<> start_companion(const std::function<Result<>()>& prepare,
                         const std::function<void(const Principal&)>& work) {
  TRY_VALUE(principal, Principal::of_this_process());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return os_error(errno, "Cannot make a pipe");
  const UniqueFd from{ends[0]};
  UniqueFd to{ends[1]};
  TRY_VALUE(child, fork_apart());
  if (child == 0) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, nullptr);
    drop_inherited_files();
    const Result<> prepared = prepare();
    const std::string report = prepared ? "\n" : prepared.error().message;
    if (write(to.get(), report.data(), report.size()) > 0 && prepared) work(principal);
    _exit(0);
  }
  to.reset();
  std::string report(PIPE_BUF, '\0');
  report.resize(std::max<ssize_t>(read(from.get(), report.data(), report.size()), 0));
  if (report == "\n") return {};
  if (report.empty()) report = "Cannot start a process. Check `ulimit -u` and the free memory.";
  return Error{Status::system, report};
}

}  // namespace vrampool::cli
