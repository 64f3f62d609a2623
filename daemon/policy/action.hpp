// What the arbiter decides, for the rest of the daemon to carry out.
#pragma once

#include <variant>
#include <vector>

#include "base/bytes.hpp"
#include "base/ids.hpp"
#include "base/spare.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

// Names a request, an admission or a start until it is answered. Later ones have higher numbers.
enum class Ticket : uint64_t {};

namespace action {
// The bytes are on the ledger already.
struct Grant {
  Ticket ticket;
};
struct Full {
  Ticket ticket;
  Bytes available;
};
struct Refuse {
  Ticket ticket;
  Cause cause;
};
struct Admit {
  Ticket ticket;
};
// The answer to every Start: there is room for its context, or it has waited for long enough.
struct Begin {
  Ticket ticket;
};
struct Reclaim {
  ClientId client;
  DeviceId device;
  Bytes bytes;
};
// The cached segment of this account must end before the next decision.
struct Drop {
  JobId segment;
  DeviceId device;
};
struct Yield {
  ClientId client;
  bool wanted;
  Spare spare;
};
struct TurnEnded {
  ClientId client;
};
struct Pause {
  JobId job;
  JobId asker;
  // False in a deadlock.
  bool if_idle;
};
// Its memory is promised.
struct Wake {
  JobId job;
};
}  // namespace action

using Action = std::variant<action::Grant, action::Full, action::Refuse, action::Admit,
                            action::Begin, action::Reclaim, action::Drop, action::Yield,
                            action::TurnEnded, action::Pause, action::Wake>;

}  // namespace vrampool
