#include "cli/terminal/progress.hpp"

#include <unistd.h>

#include <cstdio>

#include "base/thread.hpp"
#include "cli/terminal/terminal.hpp"

namespace vrampool::cli {

Progress::Progress(uint64_t total) : total_(total) {
  if (isatty(STDERR_FILENO) != 0 && total > 0) {
    thread_ = start_thread("progress", [this] { draw_until_stopped(); });
  }
}

Progress::~Progress() {
  stop_.release();
  if (thread_.joinable()) thread_.join();
}

void Progress::draw_until_stopped() {
  const TimePoint start = Clock::now();
  TimePoint moved = start;
  uint64_t shown = 0;
  bool drawn = false;
  do {
    const uint64_t done = done_.load(std::memory_order_relaxed);
    const TimePoint now = Clock::now();
    if (std::exchange(shown, done) != done) moved = now;
    if (const pid_t foreground = tcgetpgrp(STDERR_FILENO);
        foreground > 0 && foreground != getpgrp()) {
      continue;
    }
    const double fraction = static_cast<double>(done) / static_cast<double>(total_);
    std::fputs(text("\r{} {:3.0f}%  {:.1f} s{}\x1b[K", bar(30, fraction), fraction * 100,
                    to_seconds(now - start), now - moved > 1s ? "  waiting" : "")
                   .c_str(),
               stderr);
    drawn = true;
  } while (!stop_.try_acquire_for(100ms));
  if (drawn) std::fputs("\r\x1b[K", stderr);
}

}  // namespace vrampool::cli
