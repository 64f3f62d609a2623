// A real vrampoold, with a folder and a machine of its own.
//
//   Daemon daemon{{.capacity = "64m", .config = "wait = '0s'"}};
//   TestClient a{daemon, {{"job", "a"}}};
//   a.malloc(48_MiB);
//   EXPECT_EQ(daemon.job("a").usage().held, 48_MiB);
#pragma once

#include <memory>

#include "cli/formats/documents.hpp"
#include "device/backend.hpp"
#include "ipc/socket.hpp"
#include "tests/sim/control.hpp"
#include "tests/support/fd_store.hpp"

namespace vrampool::test {

// Whether VRAMPOOL_TEST_DRIVER is "real". If not, the cuda backend runs on the simulation.
bool real_driver();

struct DaemonOptions {
  BackendKind backend = BackendKind::cuda;
  std::string capacity = "1g";  // empty: no --capacity
  std::string config;           // TOML
  sim::Config machine;
  Words arguments;
  Words environment;
  // As under systemd: named segments outlast restart(), and kill() with start(), but not stop().
  bool fd_store = false;
};

class Daemon {
 public:
  // Returns once it answers.
  explicit Daemon(DaemonOptions options = {});

  // ---- Its life

  void start();
  // SIGTERM.
  Outcome stop();
  // SIGKILL. start() then makes its successor.
  void kill() { process_->kill(); }
  void restart();
  // For the next start(), or SIGHUP.
  void write_config(const std::string& config) const;
  // Waits for all memory to come back, stops it, and lists what was wrong: memory still held, a bad
  // exit, the simulation's violations and the daemon's leaks. All clients must have ended,
  // and all named segments.
  Words finish();

  Process& process() { return *process_; }
  const TempFolder& folder() const { return folder_; }
  std::string socket() const { return folder_ / "pool.sock"; }
  // Throws on the host backend and on the real driver.
  sim::Machine& machine() { return machine_.value(); }

  // Throws unless the options asked for one.
  FdStore& fd_store() { return fd_store_.value(); }

  // ---- Its clients

  // What puts a child on its machine and its socket.
  Words environment() const;
  // The same for this process. Call it before starting threads.
  void enter();
  // `vrampool` with these arguments.
  std::unique_ptr<Process> start_cli(const Words& arguments, const Words& variables = {},
                                     Process::Input input = Process::Input::pipe) const;
  Outcome cli(const Words& arguments, const Words& variables = {}) const;
  // A raw connection, past Hello. Only root can make another user's.
  Socket connect(std::optional<uid_t> user = {}) const;

  // ---- What it says

  std::string status_json() const;
  Snapshot status() const;
  DeviceSnapshot device(size_t index = 0) const { return status().devices.at(index); }
  // Its name and state are empty if there is no such job.
  JobSnapshot job(const std::string& name) const;
  // The same. One that is removed counts only if no other has the name.
  SegmentSnapshot segment(const std::string& name) const;
  Bytes held() const;  // on all devices
  [[nodiscard]] bool job_becomes(const std::string& name, const std::string& state) const;
  std::vector<FailureRecord> failures() const;
  // The body of GET /metrics.
  std::string metrics() const;

 private:
  DaemonOptions options_;
  TempFolder folder_;
  std::optional<sim::Machine> machine_;
  std::optional<FdStore> fd_store_;
  std::optional<Process> process_;
};

// The sum of the samples of metric `name` whose labels contain `label`. Throws if there is none.
double metric(const std::string& metrics, const std::string& name, std::string_view label = {});

}  // namespace vrampool::test
