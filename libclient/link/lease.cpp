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

void Lease::renew(ClosedOnFork file) {
  if (lock_lease(file[0])) renewals_.push_back(std::move(file));
}

}  // namespace vrampool
