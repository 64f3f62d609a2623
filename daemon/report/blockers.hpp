// Sentences on what a request waits for, and behind whom.
#pragma once

#include "daemon/named/waits.hpp"

namespace vrampool {

class Blockers {
 public:
  Blockers(Scheduler& scheduler, const Arbiter& arbiter, const Roster& roster,
           const Devices& devices, const Catalog& catalog, const Waits& waits)
      : scheduler_(scheduler),
        arbiter_(arbiter),
        ledger_(arbiter.ledger()),
        roster_(roster),
        devices_(devices),
        catalog_(catalog),
        waits_(waits) {}

  std::string of(const Waiter& waiter) const;
  std::string of(const Admission& admission) const;
  std::string of(const Start& start) const;
  std::string of(const Waits::Wait& wait) const;
  // For a job that is paused.
  std::string of(const Job& job) const;
  // "job 'train' of ada", or the same of a named segment.
  std::string name_of(JobId job) const;
  // A clause on the queued guarantee whose room the job would take, or nothing.
  std::string guarantee_ahead(JobId job, DeviceId device, Bytes bytes) const;
  // Where a guarantee cannot be had, and a clause on why.
  std::pair<DeviceId, std::string> obstacle(const Admission& admission) const;
  // Tells each client whose request is queued, if it has not heard for a while.
  void remind(const Tickets& tickets, TimePoint now);

 private:
  std::string of_queued(const Waiter& waiter) const;
  std::string of(const Wake& wake) const;
  std::string largest_holder(DeviceId device, JobId except) const;
  std::string label_of(DeviceId id) const { return devices_.list()[id].label(); }

  Scheduler& scheduler_;
  const Arbiter& arbiter_;
  const Ledger& ledger_;
  const Roster& roster_;
  const Devices& devices_;
  const Catalog& catalog_;
  const Waits& waits_;
  // The queue of guarantees can be long, so it is looked through only now and then.
  size_t admissions_seen_ = 0;
  TimePoint admissions_due_;
};

}  // namespace vrampool
