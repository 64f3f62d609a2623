// Each new job name is a new set of series, which Prometheus keeps for weeks. This bounds how many
// a user's short jobs can add in a day.
#pragma once

#include "metrics/snapshot.hpp"

namespace vrampool {

constexpr size_t max_names_per_user = 128;
// A job this old has series in any case. Few can be, since only so many run at once.
constexpr Duration age_for_series = 1h;

class SeriesBudget {
 public:
  // Says of each whether it may have series of its own. One that once may keeps them.
  void apply(std::vector<JobSnapshot>& jobs, TimePoint now);

 private:
  // The names that have had series within a day, and when they last did.
  std::map<uid_t, std::map<std::string, TimePoint>> names_;
};

}  // namespace vrampool
