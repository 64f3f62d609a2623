#include "tests/support/daemon.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <sstream>

#include "base/scope_exit.hpp"
#include "cli/commands/pool.hpp"

namespace vrampool::test {

bool real_driver() {
  const char* driver = std::getenv("VRAMPOOL_TEST_DRIVER");
  return driver != nullptr && std::string_view{driver} == "real";
}

Daemon::Daemon(DaemonOptions options) : options_(std::move(options)) {
  if (options_.backend == BackendKind::cuda && !real_driver()) machine_.emplace(options_.machine);
  if (options_.fd_store) fd_store_.emplace();
  write_config(options_.config);
  start();
}

void Daemon::start() {
  Words command{program("vrampoold"),
                "--config",
                folder_ / "config.toml",
                "--socket",
                socket(),
                "--backend",
                to_text(options_.backend),
                "--metrics-listen",
                "127.0.0.1:0"};
  if (!options_.capacity.empty()) command = command + Words{"--capacity", options_.capacity};
  if (fd_store_) {
    fd_store_->start(process_, command + options_.arguments, environment() + options_.environment);
  } else {
    process_.emplace(command + options_.arguments, environment() + options_.environment);
  }
  const auto answers = [this] {
    const auto connection = Socket::connect(socket());
    return connection && connection->greet();
  };
  if (!wait_until([&] { return !process_->running() || answers(); }) || !process_->running()) {
    throw std::runtime_error("The daemon did not start:\n" + process_->out() + process_->err());
  }
}

Outcome Daemon::stop() {
  process_->signal(SIGTERM);
  Outcome outcome = process_->wait();
  if (fd_store_) fd_store_->clear();
  return outcome;
}

void Daemon::restart() {
  process_->signal(SIGTERM);
  process_->wait();
  start();
}

void Daemon::write_config(const std::string& config) const {
  folder_.write("config.toml", config + '\n');
}

Words Daemon::finish() {
  Words problems;
  const auto in_driver = [this] { return Bytes{machine_ ? machine_->bytes_in_use() : 0}; };
  const bool was_running = process_->running();
  const auto is_empty = [&] {
    const Snapshot now = status();
    return now.jobs.empty() && now.segments.empty() && !held() && !in_driver() &&
           (!fd_store_ || fd_store_->size() == 0);
  };
  if (was_running && !wait_until(is_empty)) {
    problems.push_back(text("{} is still in the driver, with: {}", in_driver(), status_json()));
  }
  const Outcome outcome = stop();
  if (outcome.exit_code != 0 && (was_running || outcome.signal != SIGKILL)) {
    problems.push_back(text("The daemon ended with status {} and signal {}:\n{}{}",
                            outcome.exit_code, outcome.signal, outcome.out, outcome.err));
  }
  if (!machine_) return problems;
  if (outcome.exit_code == 0) machine_->check_for_leaks(process_->pid());
  return problems + machine_->violations();
}

Words Daemon::environment() const {
  return Words{"VRAMPOOL_SOCKET=" + socket()} + (machine_ ? machine_->environment() : Words{});
}

void Daemon::enter() {
  if (machine_) machine_->enter();
  setenv("VRAMPOOL_SOCKET", socket().c_str(), 1);
}

std::unique_ptr<Process> Daemon::start_cli(const Words& arguments, const Words& variables,
                                           Process::Input input) const {
  return std::make_unique<Process>(Words{program("vrampool")} + arguments,
                                   environment() + variables, input);
}

Outcome Daemon::cli(const Words& arguments, const Words& variables) const {
  return start_cli(arguments, variables)->wait();
}

Socket Daemon::connect(std::optional<uid_t> user) const {
  const ScopeExit back{[uid = geteuid(), gid = getegid()] {
    if (seteuid(uid) != 0 || setegid(gid) != 0) std::abort();
  }};
  if (user && (setegid(*user) != 0 || seteuid(*user) != 0)) {
    throw std::runtime_error("Only root can act as another user.");
  }
  Socket connection = value_of(Socket::connect(socket()));
  value_of(connection.greet());
  return connection;
}

std::string Daemon::status_json() const {
  return value_of(cli::fetch_json(wire::GetStatusT{}, socket()));
}

Snapshot Daemon::status() const { return value_of(cli::parse_status(status_json())); }

JobSnapshot Daemon::job(const std::string& name) const {
  for (const JobSnapshot& job : status().jobs) {
    if (job.name == name) return job;
  }
  JobSnapshot none;
  none.state.name.clear();
  return none;
}

SegmentSnapshot Daemon::segment(const std::string& name) const {
  SegmentSnapshot found;
  found.state.name.clear();
  for (const SegmentSnapshot& each : status().segments) {
    if (each.name == name && (found.name.empty() || each.state != SegmentState::removed))
      found = each;
  }
  return found;
}

Bytes Daemon::held() const {
  Bytes total;
  for (const DeviceSnapshot& device : status().devices) total += device.usage.held;
  return total;
}

bool Daemon::job_becomes(const std::string& name, const std::string& state) const {
  return wait_until([&] { return job(name).state.name == state; });
}

std::vector<FailureRecord> Daemon::failures() const {
  return value_of(cli::parse_failures(value_of(cli::fetch_json(wire::GetFailuresT{}, socket()))));
}

std::string Daemon::metrics() const {
  const std::string listening = status().metrics_address;
  const sockaddr_in address{
      .sin_family = AF_INET,
      .sin_port = htons(std::stoi(listening.substr(listening.rfind(':') + 1))),
      .sin_addr = {htonl(INADDR_LOOPBACK)}};
  constexpr std::string_view request = "GET /metrics HTTP/1.0\r\n\r\n";
  const UniqueFd fd{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const timeval limit{.tv_sec = patience / 1s};
  setsockopt(fd.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  if (::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      send(fd.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
    throw std::runtime_error(os_error(errno, "Cannot ask for the metrics").message);
  }
  std::string response;
  std::array<char, 16384> buffer{};
  for (ssize_t size = 0; (size = read(fd.get(), buffer.data(), buffer.size())) > 0;) {
    response.append(buffer.data(), size);
  }
  if (response.find(" 200 ") != 8) throw std::runtime_error("GET /metrics gave: " + response);
  return response.substr(response.find("\r\n\r\n") + 4);
}

double metric(const std::string& metrics, const std::string& name, std::string_view label) {
  std::optional<double> sum;
  std::istringstream lines{metrics};
  for (std::string line; std::getline(lines, line);) {
    if (line.substr(0, line.find_first_of("{ ")) == name && line.find(label) != std::string::npos) {
      sum = sum.value_or(0) + std::stod(line.substr(line.rfind(' ')));
    }
  }
  if (!sum) throw std::runtime_error(text("There is no {} with {} in:\n{}", name, label, metrics));
  return *sum;
}

}  // namespace vrampool::test
