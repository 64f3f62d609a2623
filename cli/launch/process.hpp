// The programs that `vrampool run` starts, and the signals that it gets before then.
#pragma once

#include <csignal>
#include <map>
#include <string>
#include <vector>

#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool::cli {

using Environment = std::map<std::string, std::string>;
Environment current_environment();

// Fills those of the three that are closed, until exec. A socket in the place of standard error
// would get this program's messages.
void reserve_standard_fds();

// From here on, SIGCHLD and the signals that would end this process are read from an fd.
// Make it before any thread starts.
class Signals {
 public:
  static Result<Signals> intercept();

  int fd() const { return fd_.get(); }
  // Whether a signal has come that is no SIGCHLD, and that this process was not told to ignore.
  // Gives its number, or 0.
  int take_fatal() const;
  // Puts all back as this process inherited it.
  void restore() const;

 private:
  UniqueFd fd_;
  sigset_t inherited_mask_{};
  struct sigaction inherited_child_action_ {};
};

// Ends this process as the signal would, so that a shell sees what happened.
[[noreturn]] void die_of(int signal);

// Replaces this process. If the program cannot be run, says why and exits with 126 or 127, as a
// shell does.
[[noreturn]] void become(std::vector<std::string> command, const Environment& environment,
                         const Signals& signals);

}  // namespace vrampool::cli
