// The daemon's life: putting its parts together, signals, and the end.
#include "daemon/daemon.hpp"

#include <csignal>
#include <future>

#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "daemon/server.hpp"
#include "daemon/system/log.hpp"
#include "daemon/system/service.hpp"
#include "device/open_backend.hpp"
#include "metrics/exporter.hpp"

namespace vrampool {
namespace {

constexpr unsigned seconds_to_stop = 10;
// The addresses of named segments. They were free in every process tried, under sanitizers too. A
// base left to the kernel often is not.
constexpr Address window_base = 0x5500'0000'0000;
constexpr Bytes window_size = 256_GiB;

// The loop only copies the figures. An HTTP thread turns them into text.
std::optional<Snapshot> snapshot_from_loop(EventLoop& loop, Server& server) {
  const auto promise = std::make_shared<std::promise<Snapshot>>();
  auto future = promise->get_future();
  loop.post([promise, &server] { promise->set_value(server.snapshot()); });
  if (future.wait_for(3s) != std::future_status::ready) return std::nullopt;
  return future.get();
}

// Null if there is to be none.
Result<std::unique_ptr<Exporter>> serve_metrics(const Setup& setup, Exporter::Source source) {
  const std::string address = setup.metrics_listen.value_or(default_metrics_address);
  if (address.empty()) return {nullptr};
  auto exporter = Exporter::listen(address, std::move(source));
  if (exporter || setup.metrics_listen) return exporter;
  // Nobody asked for this address, so a second daemon on the machine can do without it.
  log_warning("There will be no metrics. {}", exporter.error().message);
  return {nullptr};
}

void reload(Server& server, const Setup& setup, Result<Config> config) {
  if (!config) {
    return log_line(Severity::error, "Keeping the old settings. " + config.error().message);
  }
  if (config->setup != setup) {
    log_warning(
        "A change of socket, state_dir, history_file, backend, metrics_listen or devices needs a "
        "restart.");
  }
  server.reload(std::move(config->policy));
  log_info("Reloaded the policy.");
}

// A driver call that hangs must not keep the daemon from stopping. Nothing is lost: the leases are
// always up to date, and the kernel frees the handles.
void bound_the_stop() {
  std::signal(SIGALRM, [](int) { _exit(0); });
  alarm(seconds_to_stop);
}

}  // namespace

Result<> run_daemon(const std::function<Result<Config>()>& read_config) {
  TRY_VALUE(config, read_config());
  const Setup& setup = config.setup;
  auto opened = open_backend(setup.backend);
  if (!opened) {
    return error(opened.status(), "{} To try vrampool with no GPU, give --backend host.",
                 opened.error().message);
  }
  auto& backend = *opened;
  EventLoop loop;
  std::optional<Server> server;
  // Reading the config can wait for a file server.
  Worker reader{loop, "vrampoold-conf"};
  loop.on_signals({SIGTERM, SIGINT, SIGHUP}, [&](int signal) {
    if (signal != SIGHUP) return loop.stop();
    reader.run(read_config, [&](Result<Config> next) { reload(*server, setup, std::move(next)); });
  });

  TRY_VALUE(ordinals, choose_devices(*backend, setup.devices));
  TRY_VALUE(window, backend->reserve(window_size, window_base));
  TRY_VALUE(state, StateFolder::open(setup.state_dir));
  TRY_VALUE(activated, activated_socket());
  const bool own_socket = !activated;
  TRY_VALUE(listener, own_socket ? Socket::listen(setup.socket) : std::move(activated));
  server.emplace(loop, *backend, ordinals, *window, config.policy, std::move(state),
                 setup.history_file, std::move(listener));
  // Before the state folder is unlocked, so that it cannot be the next daemon's socket.
  const ScopeExit remove_socket{[&] {
    if (own_socket) unlink(setup.socket.c_str());
  }};

  TRY_VALUE(exporter, serve_metrics(setup, [&] { return snapshot_from_loop(loop, *server); }));
  const std::string metrics = exporter ? exporter->address() : "";
  TRY(server->start(metrics, /*old_socket=*/!own_socket, [&] {
    log_info("Serving the {} backend on {}{}.", setup.backend,
             own_socket ? quote(setup.socket) : "systemd's socket",
             exporter ? text(", with metrics at http://{}/metrics", metrics) : "");
    notify_systemd("READY=1");
  }));
  loop.run();

  notify_systemd("STOPPING=1");
  log_info("Stopping. Running jobs keep their memory, and the next daemon takes them over.");
  bound_the_stop();
  server->prepare_to_stop();
  return {};
}

}  // namespace vrampool
