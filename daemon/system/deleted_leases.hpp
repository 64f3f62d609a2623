// Leases whose files were deleted under their clients. Each client still has its own open.
#pragma once

#include <vector>

#include "ipc/lease.hpp"

namespace vrampool {

// Those that were in `folder`, of the processes that this one may look into: its own user's, or
// for root all.
std::vector<LeaseFile> find_deleted_leases(const std::filesystem::path& folder);

}  // namespace vrampool
