// Tells the placement policy who is on each GPU.
#pragma once

#include "daemon/jobs/roster.hpp"
#include "daemon/memory/devices.hpp"
#include "daemon/policy/site.hpp"

namespace vrampool {

// The GPUs of a job that has been placed, and has yet to join.
struct Booking {
  User user;
  std::string name;
  std::map<DeviceId, Bytes> seats;
  Bytes guarantee;
  bool is_inner = false;
  TimePoint since;
};

class Surveyor {
 public:
  Surveyor(const Arbiter& arbiter, const Roster& roster, const Devices& devices)
      : arbiter_(arbiter), ledger_(arbiter.ledger()), roster_(roster), devices_(devices) {}

  // `queued` are the users with a job in the queue.
  Survey survey(const std::vector<const Booking*>& bookings, const std::set<uid_t>& queued,
                TimePoint now) const;
  // For each site, a clause on what takes up most of it.
  std::vector<std::string> largest_tenants(const Survey& survey,
                                           const std::vector<const Booking*>& bookings) const;

 private:
  Site site_of(DeviceId device, TimePoint now) const;
  std::optional<Tenant> tenant_of(const Job& job, DeviceId device, TimePoint now) const;
  std::string name_of(const Tenant& tenant, DeviceId device,
                      const std::vector<const Booking*>& bookings) const;
  std::string outsider_on(DeviceId device) const;

  const Arbiter& arbiter_;
  const Ledger& ledger_;
  const Roster& roster_;
  const Devices& devices_;
};

}  // namespace vrampool
