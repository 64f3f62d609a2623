// How a part that refuses memory gets the message for it. That tells of the whole pool, so it comes
// from report/.
#pragma once

#include "base/error.hpp"
#include "daemon/policy/arbiter.hpp"

namespace vrampool {

struct Refusal {
  ClientId client{};
  DeviceId device{};
  Cause cause{};
  Bytes asked;
  // The block that the chunks were for, if known.
  Bytes block;
  // The driver's message, or the obstacle to a guarantee.
  std::string detail;
  // The named segment that the job asked for, if it did.
  std::string segment;
};

// Each call gives the out-of-memory error, and sees to it that the failure is counted, logged and
// kept for `vrampool why`.
class Explainer {
 public:
  virtual ~Explainer() = default;

  virtual Error refuse(const Refusal& refusal) = 0;
  // It is no failure if the process goes on without the block. It is not even kept if the client's
  // Verdict on `request` says that the library has found another way.
  virtual Error refuse_block(const Refusal& refusal, std::optional<RequestId> request) = 0;
  virtual Error refuse_guarantee(ClientId client, const Admission& admission) = 0;
};

}  // namespace vrampool
