// What placement goes by: the GPUs with who is on each, and what a queued job needs of them.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <vector>

#include "daemon/policy/action.hpp"

namespace vrampool {

// The need of a job of whose size nothing is known.
constexpr Bytes whole_gpu = max_size;
// A GPU is still whole with a display server on it, or what a forgotten notebook has left.
constexpr Bytes nearly_all_of(Bytes size) { return size - size / 10; }

// A job or a named segment on one GPU.
struct Tenant {
  JobId job{};
  uid_t user = 0;
  // What it holds, has been promised or is about to grow back to.
  Bytes own;
  // The need that it was placed for, if it was.
  Bytes seat;
  Bytes guarantee;
  bool awaits_context = false;
  // It is not there yet: `own` is a guarantee that is next to be admitted.
  bool queued = false;
  // It shows no sign of work, and so none of ever ending.
  bool dormant = false;
  TimePoint since;
};

// A GPU of the pool.
struct Site {
  Bytes size;
  // What the card leaves the pool: now, once the driver has freed what dead jobs held, and with
  // nothing at all outside the pool.
  Bytes usable = max_size;
  Bytes usable_later = max_size;
  Bytes usable_at_best = max_size;
  Bytes context;
  bool healthy = true;
  // A bit for each GPU whose memory it can reach.
  uint32_t links = 0;
  std::vector<Tenant> tenants;
};

struct Survey {
  std::vector<Site> sites;
  // Those who have as many placed jobs as they may, and whether that is of inner ones. Those count
  // apart, or the outer ones could wait for ever.
  std::set<std::pair<uid_t, bool>> sated;
};

// Of one GPU.
struct Need {
  Bytes bytes;
  Bytes guarantee;
  Bytes user_limit = max_size;
  Bytes user_guarantee = max_size;

  bool operator==(const Need&) const = default;
};

// A job that waits for its GPUs.
struct Candidate {
  Ticket ticket{};
  uid_t user = 0;
  int priority = 0;
  TimePoint since;
  size_t gpus = 1;
  // By device. Unset for those that it cannot use.
  std::vector<std::optional<Need>> needs;
  // The jobs that it was launched from. They wait for it, so their seats are its to use.
  std::vector<JobId> outers;

  bool is_inner() const { return !outers.empty(); }
  bool operator==(const Candidate&) const = default;
};

}  // namespace vrampool
