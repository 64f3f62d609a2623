// What `vrampool doctor` notes of the machine and the settings that a job would run under.
#pragma once

#include "metrics/snapshot.hpp"

namespace vrampool::cli {

struct Caveat {
  std::string_view topic;
  std::string finding;
};

std::vector<Caveat> find_caveats(const std::optional<Snapshot>& pool);

}  // namespace vrampool::cli
