// A client in a process of its own, which a test can stop and kill. test_client.cpp lists the
// commands.
#pragma once

#include <map>

#include "tests/support/daemon.hpp"

namespace vrampool::test {

struct Answer {
  Status status = Status::ok;
  std::string text;  // the result, or the error's message
};

class TestClient {
 public:
  using Options = std::map<std::string, std::string>;

  // Not connected yet.
  explicit TestClient(const Words& environment);
  // Another program that answers in the same way.
  TestClient(Words command, const Words& environment) : process_(std::move(command), environment) {}
  // Connected with these job options. "user" (a uid) needs root and the host backend, and
  // "CUDA_VISIBLE_DEVICES" and other names in capitals are variables.
  explicit TestClient(const Daemon& daemon, const Options& options = {});

  Process& process() { return process_; }

  // Commands run in order, and each has one answer.
  void send(const std::string& command);
  bool has_answer() const;
  Answer receive();
  Answer ask(const std::string& command);
  // Throws unless the command succeeds.
  std::string must(const std::string& command);

  // A block that is stamped at once, and checked at its free. These throw on failure.
  Address malloc(Bytes size, int device = 0);
  void free(Address block) { must(text("free {}", block)); }
  // Leaves this much idle.
  void churn(Bytes size, int device = 0) { free(malloc(size, device)); }
  void step() { must("step"); }
  // Checks every live block, closes, and exits. Throws if any of it fails.
  void quit();

  Answer try_malloc(Bytes size, int device = 0);
  // receive() gives the answer.
  void start_malloc(Bytes size, int device = 0);

 private:
  Process process_;
  size_t answered_bytes_ = 0;
};

}  // namespace vrampool::test
