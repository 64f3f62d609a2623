#include "libclient/link/joiner.hpp"

#include "device/open_backend.hpp"
#include "ipc/stats_page.hpp"
#include "ipc/successor.hpp"
#include "libclient/link/greeting.hpp"
#include "libclient/link/interrupt.hpp"

namespace vrampool {
namespace {

Result<std::unique_ptr<Backend>> open_usable_backend(BackendKind kind) {
  TRY_VALUE(backend, open_backend(kind));
  if (backend->devices().empty() || backend->devices().size() > max_devices) {
    return error(Status::unsupported, "This process sees {} GPUs. Show it 1 to {}.",
                 backend->devices().size(), max_devices);
  }
  return std::move(backend);
}

}  // namespace

Result<std::unique_ptr<Backend>> Joiner::join() {
  const auto first = greet(nullptr, /*interruptible=*/true);
  TRY_VALUE(kind, first ? first : greet_successor(first.error(), nullptr));
  TRY_VALUE(backend, open_usable_backend(kind));
  for (;;) {
    TRY_VALUE(starting, is_counter_ ? std::vector<std::string>{} : devices_to_start_on(*backend));
    const auto entered = enter(*backend, std::move(starting));
    if (entered) return std::move(backend);
    TRY(greet_successor(entered.error(), backend.get()));
  }
}

Result<> Joiner::rejoin(const Backend& backend) {
  TRY(greet(&backend, /*interruptible=*/false));
  return enter(backend, /*starting=*/{});
}

Result<BackendKind> Joiner::greet(const Backend* own, bool interruptible) {
  TRY_VALUE(socket, Socket::connect(socket_path_));
  TRY(channel_.use(std::move(socket)));
  TRY_VALUE(welcome, await_welcome(channel_.socket(), interruptible));
  TRY_VALUE(kind, parse_backend(welcome.backend));
  if (own != nullptr && kind != own->kind()) {
    return error(Status::unsupported, "The new daemon uses the {} backend, and this process {}.",
                 kind, own->kind());
  }
  if (is_counter_) TRY(check_credit(welcome));
  terms_.take(welcome);
  channel_.set_counts_loans(welcome.counts_loans);
  return kind;
}

// Gives `failure` back unless it is that of a daemon that went away.
Result<BackendKind> Joiner::greet_successor(const Error& failure, const Backend* own) {
  const InterruptWatch interrupt;
  // This process has not joined, and so does not know the pool's `wait`.
  const Duration patience = membership_.choice().options.wait.value_or(successor_patience);
  return retry_with_successor<BackendKind>(failure, patience, [&]() -> Result<BackendKind> {
    if (!interrupt.fired()) return greet(own, /*interruptible=*/true);
    return error(Status::interrupted, "Interrupted while waiting for the daemon to come back.");
  });
}

Result<> Joiner::enter(const Backend& backend, std::vector<std::string> starting) {
  TRY(channel_.send_join([&](const Holdings& holdings) {
    wire::JoinT join;
    join.starting = std::move(starting);
    join.counter = is_counter_;
    join.gated = is_gated_ && backend.kind() == BackendKind::cuda;
    holdings.declare(join, backend.devices());
    return membership_.ask_to_join(std::move(join));
  }));
  TRY(await_admission());
  channel_.open_for_calls();
  return {};
}

Result<> Joiner::await_admission() {
  std::optional<InterruptWatch> interrupt;
  for (Duration silence{}; silence < 1min;) {
    const TimePoint before = Clock::now();
    if (interrupt) interrupt->sleep_until_readable(channel_.socket().fd(), longest_sleep);
    TRY_VALUE(heard, inbox_.dispatch_one(interrupt ? 0s : longest_sleep));
    silence = heard ? 0s : silence + std::min(Clock::now() - before, longest_sleep);
    if (membership_.stage() == Membership::Stage::admitted) return {};
    if (membership_.stage() == Membership::Stage::queued && !interrupt) interrupt.emplace();
    if (interrupt && interrupt->fired()) {
      return error(
          Status::interrupted,
          "Interrupted while waiting for the job's guarantee, or for room for its context.");
    }
  }
  return error(Status::no_daemon,
               "The daemon did not admit this process within a minute. Check it with `systemctl "
               "status vrampoold`.");
}

}  // namespace vrampool
