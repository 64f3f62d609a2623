#include "cli/formats/input_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.hpp"

namespace vrampool::cli {

Result<InputFile> InputFile::open(const std::string& path) {
  InputFile input;
  input.path_ = path;
  // A pipe with no writer would block an ordinary open.
  input.fd_.reset(path == "-" ? dup(STDIN_FILENO)
                              : ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat file {};
  if (!input.fd_ || fstat(input.fd_.get(), &file) != 0) {
    return os_error(errno, text("Cannot read {}", quote(path)));
  }
  if (!S_ISREG(file.st_mode)) {
    return error(Status::invalid_argument,
                 "{} is not a regular file, so its size is unknown. Save the data to a file first.",
                 quote(path));
  }
  input.size_ = Bytes{static_cast<uint64_t>(file.st_size)};
  input.modified_ = file.st_mtim;
  return input;
}

Result<> InputFile::read(Bytes offset, std::span<char> to) const {
  while (!to.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(fd_.get(), to.data(), to.size(), static_cast<off_t>(offset.count())));
    if (count < 0) return os_error(errno, text("Cannot read {}", quote(path_)));
    if (count == 0) {
      return error(Status::system,
                   "{} ends after {} bytes, sooner than it said. Put it once it no longer changes.",
                   quote(path_), offset.count());
    }
    offset += Bytes{static_cast<uint64_t>(count)};
    to = to.subspan(count);
  }
  return {};
}

Result<std::string> InputFile::read(Bytes offset, Bytes size) const {
  std::string bytes(size.count(), '\0');
  TRY(read(offset, bytes));
  return bytes;
}

Result<> InputFile::check_unchanged() const {
  struct stat file {};
  if (fstat(fd_.get(), &file) != 0) return os_error(errno, text("Cannot read {}", quote(path_)));
  if (file.st_mtim.tv_sec == modified_.tv_sec && file.st_mtim.tv_nsec == modified_.tv_nsec) {
    return {};
  }
  return error(Status::system,
               "{} was written to while it was read. Put it once it no longer changes.",
               quote(path_));
}

Error InputFile::unusable(const Error& failure) const {
  return error(failure.status, "Cannot use {}: {}", quote(path_), failure.message);
}

}  // namespace vrampool::cli
