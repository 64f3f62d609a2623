// The room that is kept for CUDA contexts to come.
#pragma once

#include "daemon/policy/ledger.hpp"

namespace vrampool {

// How long room is kept for a context that does not come.
constexpr Duration start_patience = 30s;

namespace policy {

// The room for one context.
struct Berth {
  ClientId client{};
  bool launcher = false;
  TimePoint until;
};

class Berths {
 public:
  struct OnDevice {
    std::vector<Berth> berths;
    // How much of the berths has shown up as memory outside the pool.
    Bytes filled;
    // Kept for starts that wait for no more than idle chunks.
    Bytes clearing;
    // The processes that have begun lately, and when.
    std::map<ClientId, TimePoint> arrivals;
  };

  explicit Berths(const Ledger& ledger) : ledger_(ledger), devices_(ledger.device_count()) {}

  const OnDevice& on(DeviceId device) const { return devices_[number(device)]; }
  Bytes kept(DeviceId device) const;
  // What the capacity will be once the expected contexts are there, and `more`.
  Bytes capacity_after(DeviceId device, Bytes more = {}) const;

  // The ledger has a new card in place of `before`.
  void on_card(DeviceId device, const Card& before);
  void on_context(ClientId client, DeviceId device, TimePoint now);
  // A process has come, for which the job's launcher had berths.
  void release_launcher(JobId job, bool has_contexts);
  void drop(ClientId client);

  // Each serving of the starts calls the first before it, and the last after it.
  void expire(TimePoint now);
  void give(ClientId client, bool launcher, DeviceId device, TimePoint now);
  void keep_while_clearing(DeviceId device);
  void limit_filled();

 private:
  Bytes context(DeviceId device) const { return ledger_.device(device).card.context; }

  const Ledger& ledger_;
  std::vector<OnDevice> devices_;
};

}  // namespace policy
}  // namespace vrampool
