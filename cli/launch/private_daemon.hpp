#pragma once

#include <filesystem>
#include <memory>

#include "cli/launch/child.hpp"

namespace vrampool::cli {

// A vrampoold for one command, in a folder that only this user can enter. It uses the cuda backend
// if there is a GPU, and ends with this object or this process.
class PrivateDaemon {
 public:
  // The daemon's socket may not exist yet.
  static Result<std::unique_ptr<PrivateDaemon>> start(const Signals& signals);
  PrivateDaemon(const PrivateDaemon&) = delete;
  ~PrivateDaemon();

  std::string socket() const { return folder_ / "vrampool.sock"; }
  // Fails, with the daemon's log, the first time that it finds the daemon gone.
  Result<> check_running();

 private:
  PrivateDaemon() = default;

  std::filesystem::path folder_;
  pid_t pid_ = 0;
};

}  // namespace vrampool::cli
