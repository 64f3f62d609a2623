#include "cli/launch/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include <cerrno>

#include "base/text.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Environment current_environment() {
  Environment variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view pair = *entry;
    const size_t equals = pair.find('=');
    if (equals != std::string_view::npos) {
      variables.emplace(pair.substr(0, equals), pair.substr(equals + 1));
    }
  }
  return variables;
}

void reserve_standard_fds() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

Result<Signals> Signals::intercept() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal :
       {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGPIPE}) {
    sigaddset(&set, signal);
  }
  Signals signals;
  signals.fd_.reset(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals.fd_) return os_error(errno, "Cannot watch for signals");
  sigprocmask(SIG_BLOCK, &set, &signals.inherited_mask_);
  // If SIGCHLD were ignored, the kernel would discard a child's exit status.
  const struct sigaction by_default {};
  sigaction(SIGCHLD, &by_default, &signals.inherited_child_action_);
  return signals;
}

int Signals::take_fatal() const {
  for (signalfd_siginfo info{}; read(fd(), &info, sizeof info) == sizeof info;) {
    const auto signal = static_cast<int>(info.ssi_signo);
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (signal != SIGCHLD && action.sa_handler != SIG_IGN) return signal;
  }
  return 0;
}

void Signals::restore() const {
  sigaction(SIGCHLD, &inherited_child_action_, nullptr);
  sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
}

void die_of(int signal) {
  // A core of this process would be of no use.
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  sigprocmask(SIG_UNBLOCK, &set, nullptr);
  raise(signal);
  _exit(128 + signal);  // a container's first process is immune
}

void become(std::vector<std::string> command, const Environment& environment,
            const Signals& signals) {
  std::vector<std::string> variables;
  variables.reserve(environment.size());
  for (const auto& [name, value] : environment) variables.push_back(text("{}={}", name, value));
  signals.restore();
  execvpe(command.front().c_str(), pointers_to(command).data(), pointers_to(variables).data());
  const int code = errno;
  tell(os_error(code, text("Cannot run {}", quote(command.front()))).message);
  _exit(code == ENOENT ? 127 : 126);
}

}  // namespace vrampool::cli
