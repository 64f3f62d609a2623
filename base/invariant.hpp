// What must hold unless vrampool itself has a fault.
#pragma once

#include <cstdint>

namespace vrampool {

// True in the builds that tests use. Checks that cost more than a comparison run only there.
extern const bool checks_invariants;

// Ends the process if checks_invariants. Else it says so once and returns, since the caller has a
// safe way on, and a week of training should not end for a miscount.
[[gnu::cold]] void broken_invariant(const char* what, uint64_t found, uint64_t bound);

}  // namespace vrampool
