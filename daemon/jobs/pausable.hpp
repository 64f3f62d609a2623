#pragma once

#include "daemon/jobs/roster.hpp"

namespace vrampool {

// The job's connected processes that have told of their gates.
std::vector<const Client*> gated_clients(const Job& job, const Roster& roster,
                                         const Ledger& ledger);

// Fails, with what to do about it, unless the job allows a pause and all its heaps could take part.
Result<> check_pausable(const Job& job, const Roster& roster, const Ledger& ledger);

}  // namespace vrampool
