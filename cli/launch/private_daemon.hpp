#pragma once

#include <filesystem>

#include "cli/launch/process.hpp"

namespace vrampool::cli {

// A vrampoold for one command, in a folder that only this user can enter. It uses the cuda backend
// if there is a GPU. A companion stops it, and removes the folder, when this process has ended.
class PrivateDaemon {
 public:
  // The daemon's socket may not exist yet.
  static Result<PrivateDaemon> start(const Signals& signals);

  std::string socket() const { return folder_ / "vrampool.sock"; }
  // The companion has shown the daemon's log by the time that this fails.
  Result<> check_running() const;

 private:
  std::filesystem::path folder_;
};

}  // namespace vrampool::cli
