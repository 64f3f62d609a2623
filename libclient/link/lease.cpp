#include "libclient/link/lease.hpp"

#include "ipc/lease.hpp"

namespace vrampool {

std::string Lease::name() const {
  const Lock lock{mutex_};
  return name_;
}

Result<> Lease::replace(std::string name, ClosedOnFork file) {
  TRY(lock_lease(file[0]));
  file_ = std::move(file);
  renewals_.clear();
  const Lock lock{mutex_};
  name_ = std::move(name);
  return {};
}

Result<> Lease::lock_again() const {
  for (const ClosedOnFork& renewal : renewals_) TRY(lock_lease(renewal[0]));
  return lock_lease(file_[0]);
}

void Lease::renew(ClosedOnFork file) {
  if (lock_lease(file[0])) renewals_.push_back(std::move(file));
}

}  // namespace vrampool
