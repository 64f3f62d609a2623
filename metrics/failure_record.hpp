#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace vrampool {

// A request that was refused, as `vrampool why` shows it.
struct FailureRecord {
  int64_t time = 0;  // Unix seconds
  std::string job;
  std::string user;
  uid_t uid = 0;
  pid_t pid = 0;
  std::string command;
  std::string origin;
  std::string uuid;
  std::string cause;
  std::string message;
  // It is the latest of this many that its process met.
  uint64_t refusals = 1;
  // The process went on without the memory.
  bool recovered = false;
};

}  // namespace vrampool
