// A lease is a file that a client keeps locked for as long as it may hold memory.
//
// The lock is a POSIX record lock, which belongs to the process: it survives SIGSTOP and the
// daemon's death, is not inherited by forked children, and is seen across PID namespaces.
#pragma once

#include <filesystem>

#include "ipc/message.hpp"

namespace vrampool {

// The client's side. The lock lasts until `fd` is closed.
Result<> lock_lease(const UniqueFd& fd);

// Whether the path still leads to this open file or folder.
bool is_at(const UniqueFd& fd, const std::filesystem::path& path);

// The daemon's side.
class LeaseFile {
 public:
  // Creates the file if it is missing.
  static Result<LeaseFile> open(std::filesystem::path path);
  LeaseFile(std::filesystem::path path, UniqueFd fd) : path_(std::move(path)), fd_(std::move(fd)) {}

  std::string name() const { return path_.filename(); }
  // Read-only, so that the client cannot change its record.
  Result<UniqueFd> fd_for_client() const;
  bool is_locked() const;
  // False once the file has been deleted or moved. Its lock and its record still work.
  bool is_in_place() const;
  // Puts a new file in its place, for the next daemon. This one goes on by the first file's lock.
  Result<> renew();
  // Whether the file that is in place is still to be locked.
  bool awaits_lock() const;
  // For such a file that an earlier daemon left: it counts as locked while this process lives.
  void await_lock_of(pid_t client) { unlocked_client_ = client; }

  // One write, so a daemon that is killed leaves the old record or the new.
  Result<> write(const wire::LeaseT& record) const;
  Result<wire::LeaseT> read() const;
  void remove() const;

 private:
  std::filesystem::path path_;
  UniqueFd fd_;
  UniqueFd renewal_;
  // Forgotten once the lock is seen.
  mutable pid_t unlocked_client_ = 0;
};

}  // namespace vrampool
