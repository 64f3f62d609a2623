// The out-of-memory message: what was asked, which rule refused it, who holds what, what would
// help.
#pragma once

#include "daemon/report/advice.hpp"

namespace vrampool {

// The first line stands alone.
std::string explain(const RefusedJob& refusal, const Snapshot& snapshot);

}  // namespace vrampool
