#include "daemon/standby.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <csignal>

#include "base/text.hpp"
#include "daemon/system/log.hpp"
#include "daemon/system/service.hpp"
#include "daemon/transport/event_loop.hpp"
#include "ipc/socket.hpp"

namespace vrampool {
namespace {

void turn_away(EventLoop::Watch& watch, const UniqueFd& listener) {
  watch.when_readable([&] {
    const Socket client{UniqueFd{accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)}};
    // The failure itself can quote the config, which not everyone may read.
    (void)client.try_send(error(Status::no_daemon,
                                "The daemon cannot start with its config. An administrator can see "
                                "why with `systemctl status vrampoold`."));
    turn_away(watch, listener);
  });
}

void feed_watchdog(EventLoop& loop) {
  notify_systemd("WATCHDOG=1");
  loop.set_alarm(Clock::now() + 1s, [&] { feed_watchdog(loop); });
}

}  // namespace

Standby::Standby(const std::filesystem::path& state_dir) : mark_(state_dir / "failed-start") {
  auto activated = activated_socket();
  if (state_dir.empty() || !activated || !*activated) return;
  listener_ = UniqueFd{fcntl(activated->get(), F_DUPFD_CLOEXEC, 0)};
  activated->release();
  follows_a_failure_ = unlink(mark_.c_str()) == 0;
}

void Standby::after(const Error& failure) {
  if (!listener_) return;
  if (!follows_a_failure_ && UniqueFd{open(mark_.c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0600)}) {
    return;
  }
  EventLoop loop;
  // After a SIGHUP, systemd starts the next daemon, and gives it the store again.
  loop.on_signals({SIGTERM, SIGINT, SIGHUP}, [&](int) { loop.stop(); });
  EventLoop::Watch watch{loop, listener_.get()};
  turn_away(watch, listener_);
  feed_watchdog(loop);
  constexpr const char* advice = "Mend the config, then run `systemctl restart vrampoold`.";
  log_line(Severity::error, text("Not serving. The named segments are kept. {}", advice));
  notify_systemd(text("READY=1\nSTATUS=Not serving. {} {}", advice, printable(failure.message)));
  loop.run();
}

}  // namespace vrampool
