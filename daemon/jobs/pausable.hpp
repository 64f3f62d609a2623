#pragma once

#include "daemon/jobs/roster.hpp"

namespace vrampool {

// The job's connected processes that have told of their gates.
std::vector<const Client*> gated_clients(const Job& job, const Roster& roster,
                                         const Ledger& ledger);
// What they keep in host memory or, once drained, would.
Bytes host_bytes(const Job& job, const Roster& roster, const Ledger& ledger);

// Fails, with what to do about it, unless the job allows a pause and all its heaps could take part.
Result<> check_pausable(const Job& job, const Roster& roster, const Ledger& ledger);
// Fails unless what a job would move fits in what is left of the config's `paused_capacity`.
Result<> check_paused_capacity(Bytes needed, Bytes left);

}  // namespace vrampool
