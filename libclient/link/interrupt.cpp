#include "libclient/link/interrupt.hpp"

#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <thread>

#include "base/mutex.hpp"
#include "base/unique_fd.hpp"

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
std::atomic<uint32_t> bell_rings;
// An eventfd of a thread that is in poll(). It stays open while a handler may be writing to it.
std::atomic<int> poller = -1;
std::atomic<int> handlers_running;

void wake_sleepers() {
  const int saved = errno;
  bell::ring();
  ++handlers_running;
  if (const int fd = poller; fd >= 0) eventfd_write(fd, 1);
  --handlers_running;
  errno = saved;
}

// A forked child may put that fd's number to another use.
void forget_poller() {
  poller = -1;
  handlers_running = 0;
}

void on_interrupt(int signal, siginfo_t* info, void* context) {
  ++interrupts;
  wake_sleepers();
  if (const auto with_info = next_with_info.load()) {
    with_info(signal, info, context);
  } else if (const auto plain = next_plain.load()) {
    plain(signal);
  }
}

}  // namespace

uint32_t bell::rings() { return bell_rings; }

void bell::sleep(uint32_t seen, Duration most) {
  const timespec time{most / 1s, most % 1s / 1ns};
  if (most > 0s) syscall(SYS_futex, &bell_rings, FUTEX_WAIT_PRIVATE, seen, &time, nullptr, 0);
}

void bell::ring() {
  ++bell_rings;
  syscall(SYS_futex, &bell_rings, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0);
}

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

void InterruptWatch::sleep_until_readable(int fd, Duration most) const {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, forget_poller);
  const UniqueFd wake{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  int none = -1;
  const bool is_heard = wake && poller.compare_exchange_strong(none, wake.get());
  std::array<pollfd, 2> watched{{{fd, POLLIN}, {wake.get(), POLLIN}}};
  const Duration time = is_heard ? most : std::min(most, interrupt_poll);
  if (!fired()) poll(watched.data(), watched.size(), static_cast<int>(time / 1ms));
  if (!is_heard) return;
  poller = -1;
  while (handlers_running != 0) std::this_thread::yield();
}

}  // namespace vrampool
