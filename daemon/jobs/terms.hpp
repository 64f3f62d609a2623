// From the options that a job gave to the terms that the arbiter works with.
#pragma once

#include <set>

#include "daemon/jobs/device_list.hpp"
#include "daemon/policy/ledger.hpp"
#include "daemon/system/accounts.hpp"
#include "daemon/system/config.hpp"

namespace vrampool {

// As the options and the caps say, whether or not it can be had.
Allowance allowance_of(const JobOptions& options, const Caps& caps,
                       const DeviceList::Entry& device);

// The guarantee is on the devices that the job's processes see. Whatever is past the user's caps is
// cut down to them, since the caps can be lowered under a running job.
Terms resolve_terms(const JobOptions& options, const User& user, const std::set<DeviceId>& seen,
                    const PoolPolicy& policy, const DeviceList& devices);

// Refuses options that could never be met. Those that the job had `before` stand, even if the pool
// or the caps have fallen since.
Result<> check_options(const JobOptions& options, const JobOptions& before, const User& user,
                       const std::set<DeviceId>& seen, const PoolPolicy& policy,
                       const DeviceList& devices);

}  // namespace vrampool
