// The folder that one daemon leaves to the next: leases, and the record of failures.
#pragma once

#include <filesystem>
#include <vector>

#include "daemon/system/observers.hpp"
#include "ipc/lease.hpp"

namespace vrampool {

class StateFolder {
 public:
  // Creates it if need be, and locks it against other daemons.
  static Result<StateFolder> open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path segments_file() const { return path_ / "segments"; }
  std::filesystem::path failures_file() const { return path_ / "failures.jsonl"; }
  std::filesystem::path accounts_file() const { return path_ / "accounts"; }
  // It is there while jobs queue for GPUs.
  std::filesystem::path queue_file() const { return path_ / "queue"; }
  // Whether no earlier daemon had left it.
  bool is_new() const { return is_new_; }

  // Looks whether it is full or gone, and has it written again once it can be.
  void mend();
  // The same, but at no cost while all seems well.
  Result<> check();
  // Why it cannot be written, if so.
  const std::string& trouble() const { return trouble_; }
  // Each part that keeps something there writes it.
  Observers<> must_be_written;

  Result<LeaseFile> new_lease() const;
  // The leases whose clients are alive, deleted ones too. The others are removed.
  Result<std::vector<std::pair<LeaseFile, wire::LeaseT>>> live_leases() const;

  // The number in the latest name that a daemon made up for a job, or 0.
  uint64_t last_job_number() const;
  void save_job_number(uint64_t number) const;

 private:
  explicit StateFolder(std::filesystem::path path) : path_(std::move(path)) {}
  std::filesystem::path job_number_file() const { return path_ / "job-number"; }
  // False once its folder of leases, or a file that it always has, is deleted or moved.
  bool is_whole() const;
  // Makes the folders that are missing.
  Result<> reopen();
  // Whether a new file can be written there.
  Result<> probe() const;

  std::filesystem::path path_;
  UniqueFd lock_;
  UniqueFd leases_;
  bool is_new_ = false;
  std::string trouble_;
};

// The folder may outlast a reboot, and what it tells of processes and memory does not.
const std::string& this_boot();

// Replaces a file so that a daemon which is killed meanwhile leaves the old one or the new.
Result<> replace_file(const std::filesystem::path& path, std::string_view content);

}  // namespace vrampool
