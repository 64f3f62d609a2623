#include "libclient/link/pool_terms.hpp"

#include <algorithm>

namespace vrampool {
namespace {

Bytes value_or_zero(const std::map<std::string, Bytes>& sizes, const std::string& device) {
  const auto entry = sizes.find(device);
  return entry != sizes.end() ? entry->second : 0_B;
}

}  // namespace

void PoolTerms::take(const wire::WelcomeT& welcome) {
  const Lock lock{mutex_};
  pool_sizes_.clear();
  for (const auto& device : welcome.devices) pool_sizes_[device->uuid] = Bytes{device->pool_bytes};
}

void PoolTerms::take(const wire::JoinedT& joined) {
  const Lock lock{mutex_};
  for (const auto& bound : joined.bounds) bounds_.try_emplace(bound->device, bound->bytes);
}

void PoolTerms::take(const wire::PolicyT& policy) {
  const Lock lock{mutex_};
  const auto is_wait = [](const auto& option) { return option->key == "wait"; };
  own_wait_ =
      std::chrono::milliseconds{std::ranges::any_of(policy.options, is_wait) ? policy.wait_ms : 0};
  idle_timeout_ = std::chrono::milliseconds{policy.idle_timeout_ms};
  for (const auto& ceiling : policy.ceilings) ceilings_[ceiling->device] = Bytes{ceiling->bytes};
}

void PoolTerms::take(const wire::YieldT& yield) {
  const Lock lock{mutex_};
  spare_ = {std::min(Bytes{yield.spare_bytes}, max_size), yield.jobs};
  yield_wanted_ = yield.wanted;
}

Spare PoolTerms::spare() const {
  const Lock lock{mutex_};
  return spare_;
}

void PoolTerms::set_pool_size(const std::string& device, Bytes size) {
  const Lock lock{mutex_};
  pool_sizes_[device] = size;
}

Bytes PoolTerms::pool_size(const std::string& device) const {
  const Lock lock{mutex_};
  return value_or_zero(pool_sizes_, device);
}

Bytes PoolTerms::ceiling(const std::string& device) const {
  const Lock lock{mutex_};
  return value_or_zero(ceilings_, device);
}

std::optional<Bytes> PoolTerms::bound(const std::string& device) const {
  const Lock lock{mutex_};
  return bounds_.contains(device) ? std::optional{bounds_.at(device)} : std::nullopt;
}

Duration PoolTerms::idle_timeout() const {
  const Lock lock{mutex_};
  return idle_timeout_;
}

}  // namespace vrampool
