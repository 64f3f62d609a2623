// `vrampool run` becomes its command, so that signals, the terminal, the exit status and the parent
// are the command's own. What must go on meanwhile is done by a companion: a process that is not
// the command's child, is in no group or session with it, and has none of its files but standard
// error.
#pragma once

#include <functional>
#include <optional>

#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool::cli {

// A companion's view of the process that started it.
class Principal {
 public:
  static Result<Principal> of_this_process();

  // Returns when the principal may have ended, `fd` is readable, or `milliseconds` have passed.
  // Either may be -1.
  void await_end_or(int fd, int milliseconds) const;
  bool has_ended() const;
  // Once it has ended. Only its parent is sure to learn that before Linux 6.15.
  std::optional<int> wait_status() const;

 private:
  // Empty before Linux 5.3.
  UniqueFd pidfd_;
  // Files of /proc, which stay with the process though its number is used again.
  UniqueFd stat_;
  UniqueFd io_;
};

// The companion calls `prepare` and then `work`, with this process's memory and its own files as
// they are now. This returns after `prepare`. It needs Signals: a companion takes none but SIGKILL.
Result<> start_companion(const std::function<Result<>()>& prepare,
                         const std::function<void(const Principal&)>& work);

}  // namespace vrampool::cli
