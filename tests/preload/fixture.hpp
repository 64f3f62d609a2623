// A cuda_program under `vrampool run --preload`.
#pragma once

#include <sstream>

#include "tests/support/fixture.hpp"

namespace vrampool::test {

// For a process that is under no `run`. A sanitizer that is linked as a library wants to come
// first.
inline const Words preloaded{"LD_PRELOAD=" PRELOAD, "ASAN_OPTIONS=verify_asan_link_order=0"};

struct Launch {
  // Of `run`.
  Words options;
  Words environment;
  Words command{program("cuda_program")};
};

class Counted : public TestClient {
 public:
  // With a context on its first GPU.
  Counted(const Daemon& daemon, std::string job, const Launch& launch = {})
      : TestClient(Words{program("vrampool"), "run", "--preload", "--job", job} + launch.options +
                       Words{"--"} + launch.command,
                   daemon.environment() + launch.environment),
        daemon_(daemon),
        job_(std::move(job)) {
    must("context 0");
  }

  std::string alloc(Bytes size, const std::string& kind = "linear") {
    return must(text("alloc {} {}", kind, size.count()));
  }
  Status try_alloc(Bytes size, const std::string& kind = "linear") {
    return ask(text("alloc {} {}", kind, size.count())).status;
  }
  void start_alloc(Bytes size, const std::string& kind = "linear") {
    send(text("alloc {} {}", kind, size.count()));
  }
  void drop(const std::string& block) { must("free " + block); }
  pid_t pid() { return std::stoi(must("pid")); }
  // Free and total.
  std::pair<Bytes, Bytes> info() {
    uint64_t free = 0;
    uint64_t total = 0;
    std::istringstream{must("info")} >> free >> total;
    return {Bytes{free}, Bytes{total}};
  }

  // On the first GPU that it has used.
  JobOnDeviceSnapshot shown() const {
    const JobSnapshot job = daemon_.job(job_);
    return job.devices.empty() ? JobOnDeviceSnapshot{} : job.devices.front();
  }
  Bytes counted() const { return shown().counted; }

 private:
  const Daemon& daemon_;
  const std::string job_;
};

// One GPU of 1 GiB, all of which is the pool's.
inline DaemonOptions whole_gpu(const std::string& config = "") {
  return {.capacity = "",
          .config = "headroom = '0'\n" + config,
          .machine = {.gpus = 1, .memory_per_gpu = sim::gib}};
}

}  // namespace vrampool::test
