#include "libclient/link/interrupt.hpp"

#include <atomic>
#include <csignal>

#include "base/mutex.hpp"

namespace vrampool {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

Mutex mutex;
int watchers GUARDED_BY(mutex) = 0;
struct sigaction displaced GUARDED_BY(mutex);
// A copy of the displaced handler that is safe to read in ours. One of the two is set.
std::atomic<Handler> next_with_info;
std::atomic<void (*)(int)> next_plain;
std::atomic<uint32_t> interrupts;

void on_interrupt(int signal, siginfo_t* info, void* context) {
  ++interrupts;
  if (const auto with_info = next_with_info.load()) {
    with_info(signal, info, context);
  } else if (const auto plain = next_plain.load()) {
    plain(signal);
  }
}

}  // namespace

InterruptWatch::InterruptWatch() : seen_(interrupts) {
  const Lock lock{mutex};
  struct sigaction current {};
  if (watchers++ != 0 || sigaction(SIGINT, nullptr, &current) != 0 ||
      current.sa_handler == SIG_DFL || current.sa_handler == SIG_IGN ||
      current.sa_sigaction == on_interrupt) {
    return;
  }
  displaced = current;
  const bool with_info = (current.sa_flags & SA_SIGINFO) != 0;
  next_with_info = with_info ? current.sa_sigaction : nullptr;
  next_plain = with_info ? nullptr : current.sa_handler;
  current.sa_flags |= SA_SIGINFO;
  current.sa_sigaction = on_interrupt;
  sigaction(SIGINT, &current, nullptr);
}

InterruptWatch::~InterruptWatch() {
  const Lock lock{mutex};
  struct sigaction current {};
  // If the program has set another handler since, that one stays.
  if (--watchers == 0 && sigaction(SIGINT, nullptr, &current) == 0 &&
      current.sa_sigaction == on_interrupt) {
    sigaction(SIGINT, &displaced, nullptr);
  }
}

bool InterruptWatch::fired() const { return interrupts != seen_; }

}  // namespace vrampool
