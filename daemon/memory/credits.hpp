// Credit: bytes on the ledger that a counter's process gets from the driver by itself.
//
// Once granted it is like an earlier daemon's chunks, on which this one has no handle either. So it
// goes back, outlasts a restart and ends with its process as those do.
#pragma once

#include "daemon/jobs/leases.hpp"
#include "daemon/memory/growth.hpp"

namespace vrampool {

class Credits {
 public:
  Credits(Scheduler& scheduler, Dispatcher& dispatcher, const Ledger& ledger, Roster& roster,
          const Leases& leases, Devices& devices, Chunks& chunks, Grants& grants,
          Explainer& explainer);

 private:
  Result<> on_request(const Reply& reply, const wire::GetCreditT& request);
  void order(const Growth& growth, Bytes bytes, bool wait,
             std::optional<std::pair<TimePoint, TimePoint>> tries = {});
  void order_again(const Growth& growth, Bytes bytes);
  void charge_spent(const Growth& growth, Bytes bytes);
  CreditWatch watch(DeviceId device);
  std::optional<StatsSample> read(ClientId id, DeviceId device) const;

  Scheduler& scheduler_;
  const Ledger& ledger_;
  Roster& roster_;
  const Leases& leases_;
  Devices& devices_;
  Chunks& chunks_;
  Grants& grants_;
  Explainer& explainer_;
  uint64_t last_chunk_ = 0;
  // How often the driver has refused each counter's latest block.
  std::map<std::pair<ClientId, DeviceId>, Attempts> attempts_;
};

}  // namespace vrampool
