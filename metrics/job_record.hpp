// Jobs that have ended, as `vrampool history` shows them.
#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/time.hpp"
#include "metrics/open_enum.hpp"
#include "metrics/pause_figures.hpp"

namespace vrampool {

// `out_of_memory`: it failed or was killed after a refusal that it did not recover from.
enum class Ending : uint8_t { unknown, succeeded, failed, killed, out_of_memory };
inline constexpr std::array ending_names{"unknown", "succeeded", "failed", "killed",
                                         "out_of_memory"};

// What adds up over a job's life, and over a user's jobs.
struct Consumption {
  Duration waited{};
  double held_gib_hours = 0;
  double idle_gib_hours = 0;
};

struct JobRecord {
  std::string name;
  std::string user;
  uid_t uid = 0;
  std::string command;
  std::string origin;
  // The GPUs that it used or was given, and nvidia-smi's index of each.
  std::vector<std::string> uuids;
  std::vector<std::optional<unsigned>> indices;
  double started = 0;  // Unix seconds
  double ended = 0;
  OpenEnum<Ending, ending_names> ending = Ending::unknown;
  std::optional<int> exit_status;  // as a shell gives it
  std::optional<int> signal;
  // These four are of the GPU on which each was highest.
  Bytes peak_held;
  Bytes peak_live;
  Bytes floor;
  Bytes guarantee;
  uint64_t gpus_used = 0;
  uint64_t gpus_guaranteed = 0;
  // The most that have held memory at once.
  uint64_t processes = 0;
  Consumption consumption;
  PauseFigures pauses;
};

struct UserTotals {
  std::string user;
  uid_t uid = 0;
  uint64_t jobs = 0;
  uint64_t failed = 0;  // or were killed, or ran out of memory
  double gpu_hours = 0;
  Consumption consumption;
};

// The options for the next job of a name.
struct NextTime {
  // Unset if no job of the name has shown all that it needs.
  std::optional<Bytes> guarantee;
  // Set if it could take turns, and would gain by that.
  std::optional<Bytes> peak;
  std::string advice;
};

constexpr size_t max_listed_jobs = 10'000;

struct HistoryReport {
  // The latest of those that were asked for, oldest first.
  std::vector<JobRecord> jobs;
  // Of them all, largest first.
  std::vector<UserTotals> users;
  std::optional<NextTime> next_time;
  // Why the latest jobs are missing, if they are.
  std::string trouble;
};

}  // namespace vrampool
