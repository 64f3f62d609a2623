#include <sys/resource.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "daemon/daemon.hpp"
#include "daemon/standby.hpp"
#include "daemon/system/log.hpp"
#include "device/open_backend.hpp"

int main(int argc, char** argv) {
  using namespace vrampool;

  CLI::App app{"Owns the GPU memory of this machine, and hands it to the jobs that need it now.",
               "vrampoold"};
  app.set_version_flag("--version", "vrampoold " VRAMPOOL_VERSION_TEXT);
  std::string file;
  std::map<std::string, std::string> flags;
  const auto add_flag = [&](const char* name, const char* key, const char* type, const char* help) {
    app.add_option_function<std::string>(
           name, [&flags, key](const std::string& value) { flags[key] = value; }, help)
        ->type_name(type);
  };
  app.add_option("--config", file, "Settings in TOML. Flags go over them.")->type_name("FILE");
  add_flag("--socket", "socket", "PATH", "[$VRAMPOOL_SOCKET, or /run/vrampool/vrampool.sock]");
  add_flag("--state-dir", "state_dir", "DIR", "What the next daemon takes over [SOCKET.state]");
  add_flag("--history-file", "history_file", "FILE", "The jobs that have ended [DIR/history.db]");
  add_flag("--metrics-listen", "metrics_listen", "HOST:PORT|off",
           "Where /metrics is served [127.0.0.1:9477]");
  add_flag("--backend", "backend", "cuda|host", "host pools ordinary memory, with no GPU [cuda]");
  add_flag("--capacity", "capacity", "SIZE", "Of each device, such as 40g or 90% [all]");
  std::string check;
  app.add_option("--check", check, "Only try the config, or it and the driver, and exit")
      ->check(CLI::IsMember({"config", "all"}).description(""))
      ->type_name("config|all");
  CLI11_PARSE(app, argc, argv);

  // Each client costs two fds.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // An index in `devices` is then the one that nvidia-smi shows.
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 0);
  std::signal(SIGPIPE, SIG_IGN);

  const auto read_config = [&] { return load_config(file, flags); };
  if (!check.empty()) {
    const auto checked = [&]() -> Result<> {
      TRY_VALUE(config, read_config());
      if (check == "all") TRY(open_backend(config.setup.backend));
      return {};
    }();
    if (!checked) log_line(Severity::error, checked.error().message);
    return checked ? 0 : 1;
  }

  Standby standby{flags.contains("state_dir") ? flags.at("state_dir") : ""};
  const auto done = run_daemon(read_config);
  if (done) return 0;
  log_line(Severity::error, done.error().message);
  // A driver, a GPU or an address can still turn up. These need an administrator.
  if (done.status() == Status::invalid_argument || !read_config()) standby.after(done.error());
  return 1;
}
