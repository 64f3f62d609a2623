#include "base/invariant.hpp"

#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>

namespace vrampool {

const bool checks_invariants = VRAMPOOL_CHECKS;

void broken_invariant(const char* what, uint64_t found, uint64_t bound) {
  static std::atomic_flag reported;
  if (reported.test_and_set() && !checks_invariants) return;
  dprintf(STDERR_FILENO,
          "vrampool: internal fault: %s (%" PRIu64 " against %" PRIu64
          "). Please report it, with the lines below.\n",
          what, found, bound);
  std::array<void*, 16> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
  if (checks_invariants) std::abort();
}

}  // namespace vrampool
