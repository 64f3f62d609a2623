// Snapshots of the pool, for the status, the metrics and the explanation of a failure.
#pragma once

#include "daemon/named/waits.hpp"
#include "daemon/report/blockers.hpp"

namespace vrampool {

class Reporter {
 public:
  Reporter(Scheduler& scheduler, const Arbiter& arbiter, Roster& roster, const Devices& devices,
           const Catalog& catalog, const Waits& waits, const Blockers& blockers,
           const StateFolder& state, BackendKind backend)
      : scheduler_(scheduler),
        arbiter_(arbiter),
        ledger_(arbiter.ledger()),
        roster_(roster),
        devices_(devices),
        catalog_(catalog),
        waits_(waits),
        blockers_(blockers),
        state_(state),
        backend_(backend) {}

  void set_metrics_address(std::string address) { metrics_address_ = std::move(address); }
  Snapshot snapshot();
  // By name.
  std::vector<SegmentSnapshot> segments() const;

 private:
  DeviceSnapshot describe(DeviceId id, const std::vector<JobSnapshot>& jobs) const;
  std::vector<OutsiderSnapshot> outsiders_on(DeviceId id) const;
  JobSnapshot describe(const Job& job, TimePoint now);
  void describe_pauses(const Job& job, JobSnapshot& snapshot, TimePoint now) const;
  ClientSnapshot describe(const Client& client, TimePoint now) const;
  Bytes managed_by(const Job& job, DeviceId device);
  JobOnDeviceSnapshot describe(const Job& job, DeviceId device);
  SegmentSnapshot describe(const NamedSegment& segment) const;

  Scheduler& scheduler_;
  const Arbiter& arbiter_;
  const Ledger& ledger_;
  Roster& roster_;
  const Devices& devices_;
  const Catalog& catalog_;
  const Waits& waits_;
  const Blockers& blockers_;
  const StateFolder& state_;
  const BackendKind backend_;
  const TimePoint started_ = scheduler_.now();
  std::string metrics_address_;
};

}  // namespace vrampool
