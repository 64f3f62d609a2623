#include "daemon/jobs/terms.hpp"

namespace vrampool {
namespace {

Allowance allowance_of(const JobOptions& options, const Caps& caps,
                       const DeviceList::Entry& device) {
  const auto bytes = [&](const std::optional<Amount>& amount) {
    return amount ? amount->of(device.size) : max_size;
  };
  // Chunks are whole granules. A share is rounded down, so that two of 50% fit together.
  const auto granules = [&](const Amount& amount) {
    const Bytes granule = device.granularity;
    return amount.bytes.round_up(granule) + (bytes(amount) - amount.bytes).round_down(granule);
  };
  return {.limit = bytes(options.limit),
          .guarantee = granules(options.guarantee),
          .peak = granules(options.peak),
          .user_limit = bytes(caps.limit),
          .user_guarantee = caps.guarantee ? granules(*caps.guarantee) : max_size};
}

}  // namespace

Terms resolve_terms(const JobOptions& options, const User& user, const std::set<DeviceId>& seen,
                    const PoolPolicy& policy, const DeviceList& devices) {
  const Caps caps = policy.caps_of(user.uid, user.name);
  Terms terms{.priority = std::min(options.priority, caps.priority.value_or(options.priority)),
              .wait = options.wait.value_or(policy.wait),
              .eager = options.commit.value_or(policy.commit) == Commit::eager};
  if (options.takes_turns()) terms.turns = options.auto_peak ? Turns::learned : Turns::declared;
  for (const DeviceId id : devices.ids()) {
    const DeviceList::Entry& device = devices[id];
    Allowance allowance =
        allowance_of(options, policy.caps_of(user.uid, user.name, device.size), device);
    // A guarantee that is cut does not come back, so caps that may be another's cut none.
    const Bytes cap =
        caps.in_doubt ? max_size : std::min(allowance.user_limit, allowance.user_guarantee);
    const Bytes most = std::min({allowance.limit, cap, device.size});
    allowance.guarantee = std::min(seen.contains(id) ? allowance.guarantee : 0_B,
                                   most.round_down(device.granularity));
    terms.devices.push_back(allowance);
  }
  return terms;
}

Result<> check_options(const JobOptions& options, const User& user, const std::set<DeviceId>& seen,
                       const PoolPolicy& policy, const DeviceList& devices) {
  const Caps caps = policy.caps_of(user.uid, user.name);
  if (caps.priority && options.given().contains("priority") && options.priority > *caps.priority) {
    return error(Status::denied,
                 "A priority of {} is above the cap of {} for user {}. Lower it, or ask an "
                 "administrator.",
                 options.priority, *caps.priority, user.name);
  }
  for (const DeviceId id : seen) {
    const DeviceList::Entry& device = devices[id];
    const Allowance allowance =
        allowance_of(options, policy.caps_of(user.uid, user.name, device.size), device);
    const Bytes guarantee = allowance.guarantee;
    if (options.guarantee.of(device.size) > allowance.limit) {
      return error(Status::invalid_argument,
                   "A guarantee of {} is above the job's limit of {}. Change one of them.",
                   guarantee, allowance.limit);
    }
    if (guarantee > device.size) {
      return error(Status::out_of_memory,
                   "A guarantee of {} can never be met: the pool has {} on {}. Ask for less.",
                   guarantee, device.size, device.uuid);
    }
    if (const Bytes cap = std::min(allowance.user_guarantee, allowance.user_limit);
        guarantee > cap.round_up(device.granularity)) {
      return error(Status::denied,
                   "A guarantee of {} is above the cap of {} for user {} on {}. Ask for less, or "
                   "ask an administrator.",
                   guarantee, cap, user.name, device.uuid);
    }
  }
  return {};
}

}  // namespace vrampool
