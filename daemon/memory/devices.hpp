// The pool's devices. It keeps the arbiter told of their capacity, and decides when the memory
// outside the pool is measured, since nothing tells the daemon that it has grown.
#pragma once

#include <deque>

#include "daemon/jobs/device_list.hpp"
#include "daemon/memory/pool_device.hpp"
#include "daemon/policy/arbiter.hpp"

namespace vrampool {

class Devices {
 public:
  Devices(Scheduler& scheduler, Backend& backend, const std::vector<int>& ordinals,
          Arbiter& arbiter);

  const DeviceList& list() const { return list_; }
  PoolDevice& operator[](DeviceId id) { return devices_[number(id)]; }
  const PoolDevice& operator[](DeviceId id) const { return devices_[number(id)]; }

  // Finds their indices and links. A measurement that is ordered later calls back later.
  void identify();
  void apply(const PoolPolicy& policy);
  // Brings each device's ballast, and the arbiter's view of it, up to date.
  void prepare_decision(TimePoint now);
  // Calls back once the ballast is whole, or the driver has refused it for good.
  void set_aside(DeviceId id, Duration wait, std::function<void(Result<>)> then);

  // The arbiter has the result when this calls back.
  void measure(
      DeviceId id, std::function<void()> then = [] {});
  void set_awaited_by_queue(bool awaited) { awaited_by_queue_ = awaited; }
  void measure_if_due(TimePoint now);
  TimePoint due(TimePoint now) const;

 private:
  void tell_arbiter(DeviceId id, TimePoint now);
  TimePoint measurement_due(DeviceId id, TimePoint now) const;

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  DeviceList list_;
  std::deque<PoolDevice> devices_;
  bool awaited_by_queue_ = false;
};

// The ordinals of those that `wanted` names, by UUID or index, or of all.
Result<std::vector<int>> choose_devices(const Backend& backend,
                                        const std::vector<std::string>& wanted);

}  // namespace vrampool
