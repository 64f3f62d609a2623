// Memory that the pool leaves to what is outside it, and takes idle chunks back for.
#pragma once

#include "daemon/policy/starts.hpp"

namespace vrampool::policy {

class Headroom {
 public:
  Headroom(const Ledger& ledger, const Berths& berths, Reclaimer& reclaimer, const Starts& starts)
      : ledger_(ledger),
        berths_(berths),
        reclaimer_(reclaimer),
        starts_(starts),
        rests_(ledger.device_count()) {}

  // Whether the pool reaches into the headroom, or into the room that is kept or spare.
  bool is_short(DeviceId device) const { return !!wanted_back(device, /*with_spare=*/true); }
  // Whether the waiter may have what it is `missing` from the headroom.
  bool may_overdraw(const Waiter& waiter, Bytes missing) const;

  // The ledger has a new card in place of `before`.
  void on_card(DeviceId device, const Card& before);
  void on_growth(DeviceId device, TimePoint now);
  // The job that was being left alone may be the one that has gone.
  void on_holder_gone(DeviceId device) { rests_[number(device)] = {}; }
  void end_rest(DeviceId device);
  void restore(const Round& round);

 private:
  // How long idle chunks are left in the headroom, and in the spare room, after a job grew there.
  struct Rest {
    Duration length = 1s;
    TimePoint headroom_until;
    TimePoint spare_until;
    // Chunks were taken for either since the last such growth.
    bool disturbed = false;
  };

  Bytes wanted_back(DeviceId device, bool with_spare) const;

  const Ledger& ledger_;
  const Berths& berths_;
  Reclaimer& reclaimer_;
  const Starts& starts_;
  std::vector<Rest> rests_;
};

}  // namespace vrampool::policy
