#include "cli/formats/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <random>

#include "base/text.hpp"

namespace vrampool::cli {
namespace {

std::array<std::atomic<const char*>, OutputFile::most_at_once> drafts_to_remove;

void remove_draft_and_end(int signal) {
  for (const auto& slot : drafts_to_remove) {
    if (const char* draft = slot) unlink(draft);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// Not the pid, which repeats from one container to the next.
std::string draft_beside(std::filesystem::path path) {
  std::random_device random;
  return path.replace_filename(text(".vrampool-{:08x}{:08x}.partial", random(), random()));
}

}  // namespace

OutputFile::~OutputFile() {
  if (slot_ != nullptr) unlink(slot_->exchange(nullptr));
}

Error OutputFile::failure() const { return os_error(errno, text("Cannot write {}", quote(path_))); }

Result<> OutputFile::open(const std::string& path) {
  path_ = path;
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (path == "-" || (exists && !S_ISREG(old.st_mode))) {
    fd_.reset(path == "-" ? dup(STDOUT_FILENO) : ::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    return fd_ ? Result<>{} : failure();
  }
  // A link stays one, and a file that is protected stays as it is.
  if (exists && access(path.c_str(), W_OK) != 0) return failure();
  if (exists) path_ = std::filesystem::canonical(path);
  draft_ = draft_beside(path_);
  const auto taken =
      std::ranges::find(drafts_to_remove, nullptr, [](const auto& slot) { return slot.load(); }) -
      drafts_to_remove.begin();
  slot_ = &drafts_to_remove.at(taken);
  *slot_ = draft_.c_str();
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    if (std::signal(signal, remove_draft_and_end) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  const mode_t mode = exists ? old.st_mode & ACCESSPERMS : DEFFILEMODE;
  const auto folder = std::filesystem::path{path_}.replace_filename(".");
  fd_.reset(::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
  nameless_ = !!fd_;
  // NFS has no files without a name.
  if (!fd_ && errno == EOPNOTSUPP) {
    fd_.reset(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  }
  return fd_ ? Result<>{} : failure();
}

Result<> OutputFile::write(std::span<const char> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(fd_.get(), bytes.data(), bytes.size()));
    if (written < 0) return failure();
    bytes = bytes.subspan(written);
  }
  return {};
}

Result<> OutputFile::flush() {
  return draft_.empty() || fsync(fd_.get()) == 0 ? Result<>{} : failure();
}

Result<> OutputFile::finish() {
  if (draft_.empty()) return {};
  TRY(flush());
  // A link cannot replace a file, so it too goes by way of the draft's name.
  const std::string self = text("/proc/self/fd/{}", fd_.get());
  if (nameless_ &&
      linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    return failure();
  }
  if (rename(draft_.c_str(), path_.c_str()) != 0) return failure();
  *std::exchange(slot_, nullptr) = nullptr;
  return {};
}

}  // namespace vrampool::cli
