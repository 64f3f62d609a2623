// Guarantees that were asked for as shares. Those that add up to 100% must fit together, though
// their jobs' own contexts and whatever else is outside the pool make it smaller than its size. So
// where they do not fit whole, each bears its part of that, up to half of itself.
#pragma once

#include "daemon/policy/ledger.hpp"

namespace vrampool::policy {

// One device's, as the ledger is when it is first asked.
class Shares {
 public:
  // `newcomer` is a job that asks for a guarantee.
  Shares(const Ledger& ledger, DeviceId device, std::optional<JobId> newcomer = {})
      : ledger_(ledger), device_(device), newcomer_(newcomer) {}

  // The guarantee less its part. One in bytes is due whole.
  Bytes due(const Allowance& allowance) const;
  // How far the job's guarantee is above its due.
  Bytes excess(JobId job) const;
  // What is free and no context will need.
  Bytes spare() const;
  // By how much the charges would fall if the other jobs had only their due.
  Bytes relief() const;

 private:
  Bytes room() const;

  const Ledger& ledger_;
  const DeviceId device_;
  const std::optional<JobId> newcomer_;
  mutable std::optional<Bytes> room_;
};

}  // namespace vrampool::policy
