#include "libclient/residency/host.hpp"

#include <fstream>
#include <optional>

#include "base/text.hpp"

namespace vrampool {
namespace {

namespace fs = std::filesystem;

// The program goes on working, and so do its neighbours.
Bytes reserve_of(Bytes whole) { return std::clamp(whole / 20, 32_MiB, 4_GiB); }

// Nothing for "max", or if there is no such file.
std::optional<Bytes> number_in(const fs::path& path) {
  uint64_t value = 0;
  return std::ifstream{path} >> value ? std::optional{Bytes{value}} : std::nullopt;
}

// Of a file with a name and a number on each line.
std::optional<Bytes> figure_in(const fs::path& path, std::string_view wanted) {
  std::ifstream file{path};
  uint64_t value = 0;
  for (std::string name, rest; file >> name >> value; std::getline(file, rest)) {
    if (name == wanted) return Bytes{value};
  }
  return std::nullopt;
}

struct CgroupFiles {
  const char* limit;
  const char* usage;
  // The page cache that the kernel drops before it kills.
  const char* droppable;
};

Result<> check_cgroup(Bytes bytes, const fs::path& folder, const CgroupFiles& files) {
  const std::optional<Bytes> limit = number_in(folder / files.limit);
  if (!limit) return {};
  const Bytes used = number_in(folder / files.usage)
                         .value_or(0_B)
                         .beyond(figure_in(folder / "memory.stat", files.droppable).value_or(0_B));
  const Bytes room = limit->beyond(used + reserve_of(*limit));
  if (bytes <= room) return {};
  return error(Status::system,
               "It needs {} of host memory, and its cgroup can spare {} of {}. Raise the memory "
               "limit of its container, Slurm job or unit.",
               bytes, room, *limit);
}

// A container sees its own cgroup as the top, whatever path it is told. So each folder on the way
// up counts, where it exists.
Result<> check_cgroups(Bytes bytes, const fs::path& top, fs::path own, const CgroupFiles& files) {
  for (own = own.relative_path(); !own.empty(); own = own.parent_path()) {
    TRY(check_cgroup(bytes, top / own, files));
  }
  return check_cgroup(bytes, top, files);
}

}  // namespace

Result<> check_host_room(Bytes bytes, const fs::path& root) {
  const auto in_kib = [&](std::string_view name) {
    return figure_in(root / "proc/meminfo", name).value_or(0_B) * 1024;
  };
  const Bytes room = in_kib("MemAvailable:").beyond(reserve_of(in_kib("MemTotal:")));
  if (bytes > room) {
    return error(Status::system,
                 "It needs {} of host memory, and the machine can spare {}. Free some.", bytes,
                 room);
  }
  const fs::path top = root / "sys/fs/cgroup";
  std::ifstream groups{root / "proc/self/cgroup"};
  for (std::string id, kinds, own; std::getline(groups, id, ':') &&
                                   std::getline(groups, kinds, ':') && std::getline(groups, own);) {
    if (kinds.empty()) {
      // Above memory.high, the process would crawl for as long as it is paused.
      for (const char* limit : {"memory.max", "memory.high"}) {
        TRY(check_cgroups(bytes, top, own, {limit, "memory.current", "inactive_file"}));
      }
    } else if (kinds.find("memory") != std::string::npos) {
      TRY(check_cgroups(bytes, top / kinds, own,
                        {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"}));
    }
  }
  return {};
}

Result<> check_open_devices(const fs::path& root) {
  std::error_code gone;
  std::error_code failure;
  for (fs::directory_iterator fd{root / "proc/self/fd", failure}, end; !failure && fd != end;
       fd.increment(failure)) {
    const std::string file = fs::read_symlink(*fd, gone);
    for (const char* start : {"/dev/infiniband/", "/dev/cxi", "/dev/gdrdrv", "/dev/nvidia-fs"}) {
      if (!file.starts_with(start)) continue;
      return error(Status::unsupported,
                   "It has {} open, which reaches GPU memory with no CUDA call. On one machine, "
                   "NCCL does without it under NCCL_IB_DISABLE=1.",
                   printable(file));
    }
  }
  return failure ? os_error(failure.value(), "Cannot list its open files") : Result<>{};
}

}  // namespace vrampool
