#include "libclient/link/kept_fds.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>

#include <algorithm>
#include <atomic>

namespace vrampool {
namespace {

constexpr rlim_t limit_step = 256;

std::atomic<rlim_t> spare_count = 0;

// Called within ClosedOnFork::adopt(), and so by one thread at a time.
UniqueFd copy_out_of_the_way(const UniqueFd& original) {
  static rlim_t added_to_limit = 0;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlim_t most = limit.rlim_max / 4;
  if (spare_count >= most) return {};
  const rlim_t first = std::min<rlim_t>(FD_SETSIZE, limit.rlim_max - most);
  if (spare_count >= added_to_limit || limit.rlim_cur <= first) {
    added_to_limit = std::max<rlim_t>(added_to_limit, spare_count + limit_step);
    const rlim_t wanted = std::max(limit.rlim_cur + limit_step, first + added_to_limit);
    limit.rlim_cur = std::min(wanted, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  return UniqueFd{fcntl(original.get(), F_DUPFD_CLOEXEC, static_cast<int>(first))};
}

}  // namespace

SpareFd::SpareFd(const UniqueFd& original)
    : fd_(ClosedOnFork::adopt([&] {
        std::vector<UniqueFd> fds;
        if (UniqueFd copy = copy_out_of_the_way(original)) fds.push_back(std::move(copy));
        spare_count += fds.size();
        return fds;
      })) {}

SpareFd::~SpareFd() { spare_count -= fd_.size(); }

void KeptFds::keep(const std::string& device, ChunkId chunk, SpareFd fd) {
  const Lock lock{mutex_};
  if (fd) fds_.try_emplace(std::pair{device, chunk}, std::move(fd));
}

void KeptFds::drop(const std::string& device, ChunkId chunk) {
  Lock lock{mutex_};
  // To close it takes the lock of ClosedOnFork, within which copies() is called.
  const auto closing = fds_.extract({device, chunk});
  lock.unlock();
}

bool KeptFds::has_all(const std::string& device, std::span<const wire::Chunk> chunks) const {
  const Lock lock{mutex_};
  for (const wire::Chunk& chunk : chunks) {
    if (!fds_.contains({device, ChunkId{chunk.id()}})) return false;
  }
  return true;
}

std::vector<UniqueFd> KeptFds::copies(const std::string& device,
                                      std::span<const wire::Chunk> chunks) const {
  const Lock lock{mutex_};
  std::vector<UniqueFd> copies;
  for (const wire::Chunk& chunk : chunks) {
    const auto kept = fds_.find({device, ChunkId{chunk.id()}});
    if (kept == fds_.end()) return {};
    if (!copies.emplace_back(fcntl(kept->second.get(), F_DUPFD_CLOEXEC, 0))) return {};
  }
  return copies;
}

}  // namespace vrampool
