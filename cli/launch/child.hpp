// The processes that `vrampool run` starts, and the signals that it passes to them.
#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool::cli {

using Environment = std::map<std::string, std::string>;
Environment current_environment();

// From here on, SIGCHLD and the signals that would end this process are read from an fd.
// Make it before any thread starts.
class Signals {
 public:
  static Result<Signals> intercept();

  int fd() const { return fd_.get(); }
  std::optional<signalfd_siginfo> take() const;
  // Whether a signal has come that is no SIGCHLD, and that this process was not told to ignore.
  // Gives its number, or 0.
  int take_fatal() const;
  // For a child, between fork and exec.
  void restore() const;

 private:
  UniqueFd fd_;
  sigset_t inherited_mask_{};
  struct sigaction inherited_child_action_ {};
};

// Ends this process as the signal would, so that a shell sees what happened.
[[noreturn]] void die_of(int signal);

struct Launch {
  std::vector<std::string> command;
  Environment environment;
  // What the child gets if this process ends first, however that happens.
  int orphan_signal = SIGKILL;
  // If set, the child has a session of its own, away from the terminal, and writes here.
  UniqueFd log;
};

// If the program cannot be run, the child says why and exits with 126 or 127, as in a shell.
Result<pid_t> start_child(const Launch& launch, const Signals& signals);
// The wait status, if the child has ended.
std::optional<int> reap(pid_t child);

}  // namespace vrampool::cli
