// A sleeper under `vrampool run`.
#pragma once

#include "tests/support/fixture.hpp"

namespace vrampool::test {

class Sleeper : public TestClient {
 public:
  Sleeper(const Daemon& daemon, std::string job, const Words& options = {"--pause", "idle"})
      : TestClient(Words{program("vrampool"), "run", "--job", job} + options +
                       Words{"--", program("sleeper")},
                   daemon.environment() + Words{"ASAN_OPTIONS=verify_asan_link_order=0"}),
        daemon_(daemon),
        job_(std::move(job)) {}

  std::string alloc(Bytes size, int device = 0) {
    return must(text("alloc {} {}", size.count(), device));
  }
  void start_alloc(Bytes size) { send(text("alloc {}", size.count())); }

  Outcome pause() const { return daemon_.cli({"pause", job_}); }
  Outcome resume() const { return daemon_.cli({"resume", job_}); }
  JobSnapshot shown() const { return daemon_.job(job_); }
  Bytes held() const { return shown().usage().held; }
  bool is_paused() const { return shown().state == JobState::paused; }
  // It has made a call, and that waits.
  [[nodiscard]] bool waits_to_wake() const {
    return wait_until([&] { return !!mentions(shown().blocker, {"To wake"}); });
  }
  pid_t pid() { return process().pid(); }

 private:
  const Daemon& daemon_;
  const std::string job_;
};

// A pool of 512 MiB, on GPUs that are far larger. A job counts as idle at once.
inline DaemonOptions small_pool(const std::string& config = "pause_after = '0s'", int gpus = 1) {
  return {.capacity = "512m", .config = config, .machine = {.gpus = gpus}};
}

}  // namespace vrampool::test
