#include "daemon/jobs/terms.hpp"

namespace vrampool {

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
          .user_guarantee = caps.guarantee ? granules(*caps.guarantee) : max_size,
          .granule_of_share = options.guarantee.share > 0 ? device.granularity : 0_B};
}

Terms resolve_terms(const JobOptions& options, const User& user, const std::set<DeviceId>& seen,
                    const PoolPolicy& policy, const DeviceList& devices) {
  const Caps caps = policy.caps_of(user.uid, user.name);
  Terms terms{.priority = std::min(options.priority, caps.priority.value_or(options.priority)),
              .wait = options.wait.value_or(policy.wait),
              .wait_for_credit = options.wait.value_or(0s),
              .eager = options.commit.value_or(policy.commit) == Commit::eager};
  if (options.takes_turns()) terms.turns = options.auto_peak ? Turns::learned : Turns::declared;
  terms.courtesy = policy.peak && !options.given().contains("peak");
  for (const DeviceId id : devices.ids()) {
    const DeviceList::Entry& device = devices[id];
    Allowance allowance =
        allowance_of(options, policy.caps_of(user.uid, user.name, device.size), device);
    if (terms.courtesy) allowance.peak = policy.peak->of(device.size).round_up(device.granularity);
    // Others may take the room of a guarantee that is cut, so caps that may be another's cut none.
    const Bytes cap =
        caps.in_doubt ? max_size : std::min(allowance.user_limit, allowance.user_guarantee);
    const Bytes most = std::min({allowance.limit, cap, device.size});
    allowance.guarantee = std::min(seen.contains(id) ? allowance.guarantee : 0_B,
                                   most.round_down(device.granularity));
    terms.devices.push_back(allowance);
  }
  return terms;
}

Result<> check_options(const JobOptions& options, const JobOptions& before, const User& user,
                       const std::set<DeviceId>& seen, const PoolPolicy& policy,
                       const DeviceList& devices) {
  const Caps caps = policy.caps_of(user.uid, user.name);
  const auto is_new = [&](const std::string& key) {
    const auto [now, then] = std::pair{options.given().find(key), before.given().find(key)};
    return now != options.given().end() && (then == before.given().end() || *then != *now);
  };
  if (caps.priority && is_new("priority") && options.priority > *caps.priority) {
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
    if (!is_new("guarantee")) continue;
    if (guarantee > device.size) {
      return error(Status::out_of_memory,
                   "A guarantee of {} can never be met: the pool has {} on {}. Ask for less.",
                   guarantee, device.size, device.label());
    }
    if (const Bytes cap = std::min(allowance.user_guarantee, allowance.user_limit);
        guarantee > cap.round_up(device.granularity)) {
      return error(Status::denied,
                   "A guarantee of {} is above the cap of {} for user {} on {}. Ask for less, or "
                   "ask an administrator.",
                   guarantee, cap, user.name, device.label());
    }
  }
  return {};
}

}  // namespace vrampool
