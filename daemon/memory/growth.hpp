#pragma once

#include "daemon/jobs/explainer.hpp"
#include "daemon/memory/grants.hpp"

namespace vrampool {

// A client's request for chunks or credit of its own: what the answer depends on, besides the
// outcome of its order.
struct Growth {
  Reply reply;
  ClientId client{};
  DeviceId device{};
  Bytes block;
  bool may_recover = false;
  TimePoint arrived;

  void answer(Outcome outcome, Devices& devices, Explainer& explainer, TimePoint now) const;
};

}  // namespace vrampool
