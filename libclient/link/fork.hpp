// What fork() does to the library.
//
// A child that kept our fds would keep its parent's job on the ledger after the parent's death, and
// chunks alive that the parent gave back, so it closes them. It has none of our threads, and our
// locks may be held, so it touches nothing else.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/unique_fd.hpp"

namespace vrampool {

// How many forks lie between the process that loaded the library and this one. Only a child's one
// thread ever writes it.
extern uint32_t fork_depth;

// Fds that a forked child closes.
class ClosedOnFork {
 public:
  ClosedOnFork() = default;
  ClosedOnFork(ClosedOnFork&& other) noexcept : fds_(std::move(other.fds_)) {}
  ClosedOnFork& operator=(ClosedOnFork&& other) noexcept {
    fds_.swap(other.fds_);
    return *this;
  }
  ~ClosedOnFork();

  // Takes the fds that `open` returns, with no moment in which a fork could miss them. `open` must
  // not block.
  static ClosedOnFork adopt(const std::function<std::vector<UniqueFd>()>& open);

  ClosedOnFork take_last() {
    ClosedOnFork last;
    last.fds_.push_back(std::move(fds_.back()));
    fds_.pop_back();
    return last;
  }

  size_t size() const { return fds_.size(); }
  const UniqueFd& operator[](size_t index) const { return fds_[index]; }

 private:
  std::vector<UniqueFd> fds_;
};

// The same, for an fd that something else owns. Call forget_on_fork() before closing it.
void close_on_fork(int fd);
void forget_on_fork(int fd);
// For a process with one thread, whose next child is to go on in its place with all that is open.
void stop_closing_on_fork();

}  // namespace vrampool
