// The tables of `vrampool status`, and their cells that other commands show too.
#pragma once

#include "metrics/snapshot.hpp"

namespace vrampool::cli {

// An empty cell, so that a column of zeros is left out.
std::string unless_zero(Bytes size);
std::string unless_zero(int64_t count);
// "3.5%"
std::string fragmentation(const Usage& usage);
// As much of a UUID as tells GPUs apart, and as CUDA_VISIBLE_DEVICES accepts.
std::string short_uuid(const std::string& uuid);
// "2 x 6.00 GiB", or "1 whole GPU".
std::string need_of(const QueuedSnapshot& queued);

// Each is empty if it would have no rows.
std::string device_table(const Snapshot& pool);
std::string job_table(const Snapshot& pool);
std::string process_table(const Snapshot& pool);
std::string outsider_table(const Snapshot& pool);
std::string segment_table(const Snapshot& pool);
// Of those that go by the name `job`, or of all.
std::string queue_table(const Snapshot& pool, const std::string& job = {});

}  // namespace vrampool::cli
