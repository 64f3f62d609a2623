#pragma once

#include <span>
#include <string>

#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool::cli {

// A file that has no name until it is complete, so that a failure or a kill leaves only the one
// that was there. Standard output ("-"), pipes and devices are written in place. One at a time.
class OutputFile {
 public:
  OutputFile() = default;
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  Result<> open(const std::string& path);
  Result<> write(std::span<const char> bytes);
  Result<> finish();

 private:
  Error failure() const;

  std::string path_;
  std::string draft_;
  UniqueFd fd_;
  bool nameless_ = false;
};

}  // namespace vrampool::cli
