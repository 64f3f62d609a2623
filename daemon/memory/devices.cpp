#include "daemon/memory/devices.hpp"

#include "base/text.hpp"
#include "base/uuid.hpp"
#include "daemon/system/log.hpp"
#include "ipc/stats_page.hpp"

namespace vrampool {
namespace {

constexpr Duration calm_period = 1s;
// For a GPU on which the pool holds memory, and less than `ample` is free beyond the headroom.
constexpr Duration tight_period = 100ms;
constexpr Bytes ample = 2_GiB;
// The same, while a process waits or something has lately changed. What grows once tends to grow
// again.
constexpr Duration busy_period = 25ms;

}  // namespace

Devices::Devices(Scheduler& scheduler, Backend& backend, const std::vector<int>& ordinals,
                 Arbiter& arbiter)
    : scheduler_(scheduler), arbiter_(arbiter) {
  for (const int ordinal : ordinals) {
    const DeviceInfo& info = devices_.emplace_back(scheduler, backend, ordinal).info();
    list_.add({.uuid = info.uuid, .granularity = info.granularity});
  }
}

void Devices::identify() {
  std::vector<int> ordinals;
  ordinals.reserve(devices_.size());
  for (const PoolDevice& device : devices_) ordinals.push_back(device.ordinal());
  for (const DeviceId id : list_.ids()) {
    (*this)[id].identify(
        ordinals, [this, id](uint32_t links) { list_.identify(id, (*this)[id].index(), links); });
  }
}

void Devices::apply(const PoolPolicy& policy) {
  for (const DeviceId id : list_.ids()) {
    PoolDevice& device = (*this)[id];
    device.apply(policy);
    list_.resize(id, device.size(), device.whole());
    tell_arbiter(id, scheduler_.now());
    log_info("The pool has {} on {} ({}, {}).", device.size(), device.info().uuid,
             device.info().name, device.info().total);
  }
}

void Devices::prepare_decision(TimePoint now) {
  for (const DeviceId id : list_.ids()) {
    (*this)[id].keep_ballast(arbiter_.ballast(id));
    tell_arbiter(id, now);
  }
}

void Devices::tell_arbiter(DeviceId id, TimePoint now) {
  PoolDevice& device = (*this)[id];
  device.expect_context(arbiter_.expects_context(id));
  arbiter_.set_capacity(id, device.size(), device.capacity());
  arbiter_.set_card(id, device.card(now));
}

void Devices::set_aside(DeviceId id, Duration wait, std::function<void(Result<>)> then) {
  (*this)[id].keep_ballast(arbiter_.ballast(id), wait, std::move(then));
}

void Devices::measure(DeviceId id, std::function<void()> then) {
  (*this)[id].measure([this, id, then = std::move(then)] {
    tell_arbiter(id, scheduler_.now());
    then();
  });
}

void Devices::measure_if_due(TimePoint now) {
  for (const DeviceId id : list_.ids()) {
    if (now >= measurement_due(id, now)) measure(id);
  }
}

TimePoint Devices::due(TimePoint now) const {
  TimePoint at = TimePoint::max();
  for (const DeviceId id : list_.ids()) at = std::min(at, measurement_due(id, now));
  return at;
}

TimePoint Devices::measurement_due(DeviceId id, TimePoint now) const {
  const PoolDevice& device = (*this)[id];
  const Card card = device.card(now);
  const DeviceAccount& totals = arbiter_.ledger().device(id);
  const Bytes taken = totals.held + totals.unmade + arbiter_.kept(id);
  // The next job in the queue starts when a dead one's memory is seen to be free.
  if (awaited_by_queue_ && card.returning && !card.overdue)
    return device.measurement_due(busy_period);
  const bool awaited = !arbiter_.waiters(id).empty() || !arbiter_.starts().empty();
  const bool tight = (taken && taken + card.releasing + ample > card.usable()) ||
                     (totals.capacity < totals.size && awaited);
  if (!tight) return device.measurement_due(calm_period);
  // A start waits to see that the chunks which were taken back for it are free.
  if (card.releasing && !arbiter_.starts().empty()) return device.measurement_due(0s);
  const bool busy = awaited || device.is_unsettled(now);
  return device.measurement_due(busy ? busy_period : tight_period);
}

Result<std::vector<int>> choose_devices(const Backend& backend,
                                        const std::vector<std::string>& wanted) {
  const auto all = backend.devices();
  std::set<std::string> missing;
  for (const std::string& name : wanted) missing.insert(lowercase(as_gpu_uuid(name)));
  std::vector<int> devices;
  std::string known;
  for (int ordinal = 0; ordinal < std::ssize(all); ++ordinal) {
    known += text("{}{} ({})", ordinal == 0 ? "" : ", ", ordinal, all[ordinal].uuid);
    const size_t mentions =
        missing.erase(std::to_string(ordinal)) + missing.erase(lowercase(all[ordinal].uuid));
    if (wanted.empty() || mentions != 0) devices.push_back(ordinal);
  }
  if (!missing.empty()) {
    return error(Status::not_found, "There is no device {}. Set `devices` to some of these: {}.",
                 quote(*missing.begin()), known);
  }
  if (devices.empty() || devices.size() > max_devices) {
    return error(Status::unsupported, "There are {} GPUs, and a pool has 1 to {}. Set `devices`.",
                 devices.size(), max_devices);
  }
  return devices;
}

}  // namespace vrampool
