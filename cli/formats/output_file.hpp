#pragma once

#include <atomic>
#include <span>
#include <string>

#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool::cli {

// A file that has no name until it is complete, so that a failure or a kill leaves only the one
// that was there. Standard output ("-"), pipes and devices are written in place.
class OutputFile {
 public:
  static constexpr size_t most_at_once = 512;

  OutputFile() = default;
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  Result<> open(const std::string& path);
  Result<> write(std::span<const char> bytes);
  // After this, finish() needs no more room on the disk.
  Result<> flush();
  Result<> finish();

 private:
  Error failure() const;

  std::string path_;
  std::string draft_;
  // Where a signal's handler finds the draft.
  std::atomic<const char*>* slot_ = nullptr;
  UniqueFd fd_;
  bool nameless_ = false;
};

}  // namespace vrampool::cli
