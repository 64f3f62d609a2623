// The latest requests that failed, for `vrampool why`. It is bounded, and outlives the daemon.
#pragma once

#include <deque>
#include <filesystem>
#include <map>

#include "base/result.hpp"
#include "metrics/failure_record.hpp"

namespace vrampool {

// Jobs that fail in a loop push out only each other's records.
constexpr size_t max_failures = 256;
constexpr size_t max_failures_per_user = 64;

class FailureLog {
 public:
  // A damaged file is reported, and what can be read of it is kept.
  explicit FailureLog(std::filesystem::path file);
  FailureLog(const FailureLog&) = delete;
  ~FailureLog() { flush(); }

  enum class Serial : uint64_t { none };

  // Oldest first.
  std::deque<FailureRecord> records() const;
  // It takes the place of `replaced`. This and the next two pass over one that is no longer kept.
  Serial add(FailureRecord record, Serial replaced = Serial::none);
  void remove(Serial serial);
  void set_recovered(Serial serial, bool recovered);
  // A new record reaches the file at once, and a change to one only here.
  void flush();
  void rewrite();

 private:
  void keep(FailureRecord record);
  Serial least_telling(uid_t uid, int64_t now) const;

  std::filesystem::path file_;
  std::map<Serial, FailureRecord> records_;
  uint64_t last_serial_ = 0;
  size_t lines_ = 0;
  bool changed_ = false;
};

}  // namespace vrampool
