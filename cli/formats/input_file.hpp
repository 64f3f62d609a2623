#pragma once

#include <ctime>
#include <span>
#include <string>

#include "base/result.hpp"
#include "base/unique_fd.hpp"

namespace vrampool::cli {

// A regular file, or standard input ("-") if that is one.
class InputFile {
 public:
  static Result<InputFile> open(const std::string& path);

  const std::string& path() const { return path_; }
  Bytes size() const { return size_; }
  Result<> read(Bytes offset, std::span<char> to) const;
  Result<std::string> read(Bytes offset, Bytes size) const;
  // Whether all that was read is of one version.
  Result<> check_unchanged() const;
  // For a parser's failure, which is a clause on the file.
  Error unusable(const Error& failure) const;

 private:
  std::string path_;
  UniqueFd fd_;
  Bytes size_;
  timespec modified_{};
};

}  // namespace vrampool::cli
