#pragma once

#include "cli/formats/documents.hpp"

namespace vrampool::cli {

Duration duration_of(double seconds);
// "3.5%"
std::string fragmentation(const UsageStatus& usage);
// As much of a UUID as tells GPUs apart, and as CUDA_VISIBLE_DEVICES accepts.
std::string short_uuid(const std::string& uuid);

// What `vrampool status` prints.
// Empty if there are no named segments.
std::string segment_table(const PoolStatus& pool);
std::string render_status(const PoolStatus& pool);

}  // namespace vrampool::cli
