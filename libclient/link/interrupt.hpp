#pragma once

#include <cstdint>

#include "base/time.hpp"

namespace vrampool {

// How often a wait asks its InterruptWatch.
constexpr Duration interrupt_poll = 20ms;

// Notices SIGINT for as long as it exists, so that Ctrl-C ends a wait.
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

 private:
  uint32_t seen_;
};

}  // namespace vrampool
