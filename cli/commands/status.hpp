// The parts of `vrampool status` that other commands show too.
#pragma once

#include "metrics/snapshot.hpp"

namespace vrampool::cli {

// "3.5%"
std::string fragmentation(const Usage& usage);
// As much of a UUID as tells GPUs apart, and as CUDA_VISIBLE_DEVICES accepts.
std::string short_uuid(const std::string& uuid);

// Empty if there are no named segments.
std::string segment_table(const Snapshot& pool);

}  // namespace vrampool::cli
