// The out-of-memory message: what was asked, which rule refused it, who holds what, what would
// help.
#pragma once

#include "daemon/jobs/explainer.hpp"

namespace vrampool {

// A refusal, with the terms of the job that met it.
struct RefusedJob : Refusal {
  std::string job;
  uid_t uid;
  Bytes size;  // of the pool on that device
  Allowance allowance;
  Duration wait;
  bool takes_turns;
};

// The first line stands alone.
std::string explain(const RefusedJob& refusal, const Snapshot& snapshot);

}  // namespace vrampool
