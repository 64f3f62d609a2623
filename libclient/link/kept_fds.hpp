// The fds of a client's own chunks, by which it can lend those that an earlier daemon granted.
//
// That daemon's handles went with it. NVIDIA does not say that an imported handle can be exported
// again, and does say that an fd can be imported for as long as it is open.
#pragma once

#include <map>
#include <span>

#include "base/mutex.hpp"
#include "ipc/message.hpp"
#include "libclient/link/fork.hpp"

namespace vrampool {

// An fd that costs the program none of its own: it is out of the range of select(), and the soft
// limit on open files is raised to make up for it. It is empty once the process has a quarter of
// its hard limit in these.
class SpareFd {
 public:
  explicit SpareFd(const UniqueFd& original);
  SpareFd(SpareFd&&) noexcept = default;
  SpareFd& operator=(SpareFd&&) noexcept = default;
  ~SpareFd();

  explicit operator bool() const { return fd_.size() != 0; }
  int get() const { return fd_[0].get(); }

 private:
  ClosedOnFork fd_;
};

// Thread-safe. Devices are named by UUID.
class KeptFds {
 public:
  void keep(const std::string& device, ChunkId chunk, SpareFd fd);
  // An open fd keeps the chunk's memory in use, so this comes before its Return.
  void drop(const std::string& device, ChunkId chunk);

  bool has_all(const std::string& device, std::span<const wire::Chunk> chunks) const;
  // An fd for each, or none. This does not block.
  std::vector<UniqueFd> copies(const std::string& device,
                               std::span<const wire::Chunk> chunks) const;

 private:
  mutable Mutex mutex_;
  std::map<std::pair<std::string, ChunkId>, SpareFd> fds_ GUARDED_BY(mutex_);
};

}  // namespace vrampool
