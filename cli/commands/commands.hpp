// What main.cpp calls, with the options that it has parsed. Each command has a file of its name.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ipc/job_options.hpp"

namespace vrampool::cli {

// ---- Running a job

// As env(1) and timeout(1) do, so that it can be told from the command's own status.
constexpr int exit_run_failure = 125;

struct RunOptions {
  JobChoice job;
  // How many the daemon is to choose, if any.
  size_t gpus = 0;
  std::vector<std::string> command;
  bool standalone = false;
  // Unset: as the outer `run` has it, or else the daemon's config.
  std::optional<bool> preload;
  std::string record;
};
// This process becomes the command, so it returns only a failure.
Result<> run(const RunOptions& options);

struct ReplayOptions {
  JobChoice job;
  std::string trace;
  int device = 0;
  int64_t repeat = 1;
  Duration step_time{};
  bool verify = false;
  bool json = false;
};
Result<> replay(const ReplayOptions& options);

// ---- Looking at the pool

struct StatusOptions {
  std::string job;
  bool json = false;
};
Result<> status(const StatusOptions& options);

struct WhyOptions {
  std::string job;
  bool json = false;
};
Result<> why(const WhyOptions& options);

struct HistoryOptions {
  std::string job;
  Duration since{};
  std::optional<size_t> last;
  bool json = false;
};
Result<> history(const HistoryOptions& options);

Result<> top();
Result<> doctor();

// For the shell's completion: those of the jobs, or of the caller's segments.
std::vector<std::string> names_in_pool(bool of_segments);

// ---- Changing it

struct SetOptions {
  JobChoice job;
  std::string user;
};
Result<> set_job(const SetOptions& options);

struct TrimOptions {
  std::string job;
  std::string user;
};
Result<> trim_pool(const TrimOptions& options);

// Both are in pause.cpp.
struct PauseOptions {
  std::string job;
  std::string user;
};
Result<> pause_job(const PauseOptions& options);
Result<> resume_job(const PauseOptions& options);

// ---- Named segments, all in segment.cpp

struct SegmentOptions {
  std::string name;
  std::string file;
  // By the keys of <vrampool/segment.h>.
  std::map<std::string, std::string> settings;
  bool json = false;
};
Result<> check_segment_option(const std::string& key, const std::string& value);
Result<> list_segments(const SegmentOptions& options);
Result<> put_segment(const SegmentOptions& options);
Result<> get_segment(const SegmentOptions& options);
Result<> remove_segment(const SegmentOptions& options);

}  // namespace vrampool::cli
