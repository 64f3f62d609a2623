// Sentences on what a request waits for, and behind whom.
#pragma once

#include "daemon/named/catalog.hpp"

namespace vrampool {

class Blockers {
 public:
  Blockers(Scheduler& scheduler, const Arbiter& arbiter, const Roster& roster,
           const Devices& devices, const Catalog& catalog)
      : scheduler_(scheduler),
        arbiter_(arbiter),
        ledger_(arbiter.ledger()),
        roster_(roster),
        devices_(devices),
        catalog_(catalog) {}

  std::string of(const Waiter& waiter) const;
  std::string of(const Admission& admission) const;
  std::string of(const Start& start) const;
  // Where a guarantee cannot be had, and a clause on why.
  std::pair<DeviceId, std::string> obstacle(const Admission& admission) const;
  // Tells each client whose request is queued, if it has not heard for a second.
  void remind(const Tickets& tickets, TimePoint now) const;

 private:
  std::string largest_holder(DeviceId device, JobId except) const;
  std::string name_of(JobId job) const;
  const std::string& uuid_of(DeviceId id) const { return devices_.list()[id].uuid; }

  Scheduler& scheduler_;
  const Arbiter& arbiter_;
  const Ledger& ledger_;
  const Roster& roster_;
  const Devices& devices_;
  const Catalog& catalog_;
};

}  // namespace vrampool
