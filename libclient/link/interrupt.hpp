#pragma once

#include <cstdint>

#include "base/time.hpp"

namespace vrampool {

// How often a wait that is not woken asks its InterruptWatch.
constexpr Duration interrupt_poll = 20ms;
// A wait counts the daemon's silence in no longer parts than this, so that time spent stopped by
// SIGSTOP is left out.
constexpr Duration longest_sleep = 10s;

// What threads sleep on while they wait for the daemon. Unlike a condition variable, a signal
// handler can ring it. There is one for the process, so a thread may wake for another's sake.
namespace bell {
// To be read before looking at what is waited for.
uint32_t rings();
// Returns early if it has rung since `seen`.
void sleep(uint32_t seen, Duration most);
void ring();
}  // namespace bell

// Notices SIGINT for as long as it exists, and rings the bell, so that Ctrl-C ends a wait.
//
// Python's handler only sets a flag, on whichever thread gets the signal, and the waiting thread is
// often another. So this puts a handler in front of the program's, which still runs. A program with
// no handler is left alone: SIGINT ends it anyway, or is ignored on purpose.
class InterruptWatch {
 public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  bool fired() const;
  // For a wait on a socket, which hears no bell. Returns once `fd` is readable, it has fired, or
  // the time is over.
  void sleep_until_readable(int fd, Duration most) const;

 private:
  uint32_t seen_;
};

}  // namespace vrampool
