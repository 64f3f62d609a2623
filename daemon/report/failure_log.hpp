// The latest requests that failed, for `vrampool why`. It is bounded, and outlives the daemon.
#pragma once

#include <deque>
#include <filesystem>

#include "base/result.hpp"
#include "metrics/failure_record.hpp"

namespace vrampool {

// A job that fails in a loop pushes out only its own user's records.
constexpr size_t max_failures = 256;
constexpr size_t max_failures_per_user = 64;

class FailureLog {
 public:
  // A damaged file is reported, and what can be read of it is kept.
  explicit FailureLog(std::filesystem::path file);

  // Oldest first.
  const std::deque<FailureRecord>& records() const { return records_; }
  void add(FailureRecord record);
  void rewrite();

 private:
  void keep(FailureRecord record);

  std::filesystem::path file_;
  std::deque<FailureRecord> records_;
  size_t lines_ = 0;
};

}  // namespace vrampool
