#include "cli/launch/child.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>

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
  // If SIGCHLD were ignored, the kernel would discard the command's exit status.
  const struct sigaction by_default {};
  sigaction(SIGCHLD, &by_default, &signals.inherited_child_action_);
  return signals;
}

std::optional<signalfd_siginfo> Signals::take() const {
  signalfd_siginfo info{};
  if (read(fd(), &info, sizeof info) != sizeof info) return std::nullopt;
  return info;
}

int Signals::take_fatal() const {
  while (const auto info = take()) {
    const auto signal = static_cast<int>(info->ssi_signo);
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
  // A core of this process would be of no use, and could replace the command's.
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  sigprocmask(SIG_UNBLOCK, &set, nullptr);
  raise(signal);
  _exit(128 + signal);  // a container's first process is immune
}

Result<pid_t> start_child(const Launch& launch, const Signals& signals) {
  std::vector<std::string> words = launch.command;
  std::vector<std::string> variables;
  variables.reserve(launch.environment.size());
  for (const auto& [name, value] : launch.environment) {
    variables.push_back(text("{}={}", name, value));
  }
  const std::vector<char*> argv = pointers_to(words);
  const std::vector<char*> envp = pointers_to(variables);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return os_error(errno, text("Cannot start {}", quote(words.front())));
  if (child > 0) return child;

  prctl(PR_SET_PDEATHSIG, launch.orphan_signal);
  if (getppid() != parent) _exit(1);
  if (launch.log) {
    setsid();
    dup2(launch.log.get(), STDOUT_FILENO);
    dup2(launch.log.get(), STDERR_FILENO);
  }
  signals.restore();
  execvpe(argv.front(), argv.data(), envp.data());
  const int code = errno;
  tell(os_error(code, text("Cannot run {}", quote(words.front()))).message);
  _exit(code == ENOENT ? 127 : 126);
}

std::optional<int> reap(pid_t child) {
  int status = 0;
  if (waitpid(child, &status, WNOHANG) != child) return std::nullopt;
  return status;
}

}  // namespace vrampool::cli
