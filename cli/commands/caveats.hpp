// What `vrampool doctor` notes of the machine and the settings that a job would run under.
#pragma once

#include "cli/formats/documents.hpp"

namespace vrampool::cli {

struct Caveat {
  std::string_view topic;
  std::string finding;
};

std::vector<Caveat> find_caveats(const std::optional<PoolStatus>& pool);

}  // namespace vrampool::cli
