// The out-of-memory message: what was asked, which rule refused it, who holds what, what would
// help.
#pragma once

#include "daemon/policy/ledger.hpp"

namespace vrampool {

struct Refusal {
  Cause cause;
  std::string job;
  uid_t uid;
  DeviceId device;
  Bytes asked;
  // The block that the chunks were for, if known.
  Bytes block;
  Bytes size;  // of the pool on that device
  Allowance allowance;
  Duration wait;
  bool takes_turns;
  // The driver's message, or the obstacle to a guarantee.
  std::string detail;
  // The named segment that the job asked for, if it did.
  std::string segment;
};

// The first line stands alone.
std::string explain(const Refusal& refusal, const Snapshot& snapshot);

}  // namespace vrampool
