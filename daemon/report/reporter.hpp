// Snapshots of the pool, and sentences on who waits for whom.
#pragma once

#include "daemon/named/named_segments.hpp"

namespace vrampool {

class Reporter {
 public:
  Reporter(const Arbiter& arbiter, Roster& roster, const NamedSegments& named,
           const PoolDevices& devices)
      : arbiter_(arbiter),
        ledger_(arbiter.ledger()),
        roster_(roster),
        named_(named),
        devices_(devices) {}

  // Its devices, jobs and named segments.
  Snapshot snapshot();
  std::string blocker(const Waiter& waiter) const;
  std::string blocker(const Admission& admission) const;
  std::string blocker(const Start& start) const;
  // Where a guarantee cannot be had, and a clause on why.
  std::pair<DeviceId, std::string> obstacle(const Admission& admission) const;

 private:
  JobSnapshot describe(const Job& job, TimePoint now);
  JobOnDeviceSnapshot describe(const Job& job, DeviceId device);
  std::string largest_holder(DeviceId device, JobId except) const;
  std::string name_of(JobId job) const;
  const std::string& uuid_of(DeviceId id) const { return devices_[number(id)]->info().uuid; }

  const Arbiter& arbiter_;
  const Ledger& ledger_;
  Roster& roster_;
  const NamedSegments& named_;
  const PoolDevices& devices_;
};

}  // namespace vrampool
