// The processes that have memory on one GPU, by name.
#pragma once

#include "device/backend.hpp"

namespace vrampool {

struct Outsider {
  GpuProcess process;
  // Unknown for a process that the daemon cannot see.
  std::string name;
  std::optional<uid_t> uid;
  // Itself, its parent, and so on.
  std::vector<pid_t> lineage;
};

// For the GPU's worker.
class Outsiders {
 public:
  Outsiders(Backend& backend, int ordinal) : backend_(backend), ordinal_(ordinal) {}

  // All but the daemon, largest first. Asking holds up grants, so this gives nothing unless the
  // list is old, one of them has ended, or what is `outside` the pool has changed.
  std::optional<std::vector<Outsider>> list_if_due(Bytes outside, TimePoint now);

 private:
  Backend& backend_;
  const int ordinal_;
  Bytes listed_with_;
  TimePoint listed_at_;
  // Those of the last list that the daemon can see.
  std::vector<pid_t> seen_;
};

}  // namespace vrampool
