#include "daemon/system/deleted_leases.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <fstream>
#include <map>
#include <set>
#include <sstream>

namespace vrampool {
namespace {

namespace fs = std::filesystem;

// A line is "1: POSIX  ADVISORY  READ 1234 00:1a:567 0 EOF".
std::set<std::string> pids_with_a_read_lock() {
  std::set<std::string> pids;
  std::ifstream locks{"/proc/locks"};
  for (std::string line; std::getline(locks, line);) {
    std::string skipped;
    std::string kind;
    std::string access;
    std::string pid;
    std::istringstream{line} >> skipped >> kind >> skipped >> access >> pid;
    if (kind == "POSIX" && access == "READ") pids.insert(pid);
  }
  return pids;
}

}  // namespace

std::vector<LeaseFile> find_deleted_leases(const fs::path& folder) {
  constexpr std::string_view deleted = " (deleted)";
  std::error_code ignored;
  const fs::path real_folder = fs::weakly_canonical(folder, ignored);
  // A lease that was renewed has several files, of which the latest written is true.
  std::map<std::string, std::map<std::pair<time_t, long>, UniqueFd>> found;
  for (const std::string& pid : pids_with_a_read_lock()) {
    // A process can end meanwhile.
    for (fs::directory_iterator link{"/proc/" + pid + "/fd", ignored};
         link != fs::directory_iterator{}; link.increment(ignored)) {
      const fs::path target = fs::read_symlink(*link, ignored);
      const std::string name = target.filename();
      if (target.parent_path() != real_folder || !name.ends_with(deleted)) continue;
      // A path proves nothing, since a process can have mounts of its own.
      struct stat file {};
      if (stat(link->path().c_str(), &file) != 0 || !S_ISREG(file.st_mode) ||
          file.st_uid != geteuid()) {
        continue;
      }
      UniqueFd fd{open(link->path().c_str(), O_RDWR | O_CLOEXEC)};
      if (fd) {
        found[name.substr(0, name.size() - deleted.size())]
             [{file.st_mtim.tv_sec, file.st_mtim.tv_nsec}] = std::move(fd);
      }
    }
  }
  std::vector<LeaseFile> leases;
  leases.reserve(found.size());
  for (auto& [name, files] : found) {
    leases.emplace_back(folder / name, std::move(files.rbegin()->second));
  }
  return leases;
}

}  // namespace vrampool
