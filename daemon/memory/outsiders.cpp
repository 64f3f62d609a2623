#include "daemon/memory/outsiders.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "base/text.hpp"
#include "daemon/system/processes.hpp"

namespace vrampool {
namespace {

constexpr Duration shortest_listing_period = 250ms;
constexpr Duration longest_listing_period = 30s;
constexpr size_t most_ancestors = 32;

// 0 if it has none, or has ended.
pid_t parent_of(pid_t pid) {
  std::ifstream status{text("/proc/{}/status", pid)};
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return std::atoi(line.c_str() + 5);
  }
  return 0;
}

// Not its command line: that is private, and reading it can wait for the process.
Outsider identify(const GpuProcess& process) {
  const std::string folder = text("/proc/{}", process.pid);
  struct stat file {};
  std::string name;
  if (stat(folder.c_str(), &file) != 0 || !std::getline(std::ifstream{folder + "/comm"}, name)) {
    return {process};
  }
  Outsider outsider{process, printable(name), file.st_uid};
  for (pid_t pid = process.pid; pid != 0 && outsider.lineage.size() <= most_ancestors;
       pid = parent_of(pid)) {
    outsider.lineage.push_back(pid);
  }
  return outsider;
}

}  // namespace

std::optional<std::vector<Outsider>> Outsiders::list_if_due(Bytes outside, TimePoint now) {
  if (now < listed_at_ + shortest_listing_period) return std::nullopt;
  // Another of the same size may have taken its place.
  const bool changed = outside != listed_with_ || std::ranges::any_of(seen_, is_gone);
  if (!changed && (!outside || now < listed_at_ + longest_listing_period)) return std::nullopt;
  listed_with_ = outside;
  listed_at_ = now;
  std::vector<Outsider> outsiders;
  for (const GpuProcess& process : backend_.processes_on(ordinal_)) {
    if (process.pid != getpid()) outsiders.push_back(identify(process));
  }
  seen_.clear();
  for (const Outsider& each : outsiders) {
    if (each.uid) seen_.push_back(each.process.pid);
  }
  std::ranges::sort(outsiders, std::greater{}, [](const auto& each) { return each.process.bytes; });
  return outsiders;
}

}  // namespace vrampool
