// The processes that have yet to make their CUDA contexts, and when each may go ahead.
#pragma once

#include "daemon/policy/room_for_peaks.hpp"
#include "daemon/policy/sleepers.hpp"

namespace vrampool {

// A client that will make a CUDA context on some of `devices`, or launch a process that will.
struct Start {
  Ticket ticket{};
  ClientId client{};
  std::vector<DeviceId> devices;
  bool launcher = false;
  TimePoint since;
  // Since when idle chunks have been on their way back for it.
  std::optional<TimePoint> clearing_since;
  // Its context would fit, but not beside the peaks of the jobs that take turns.
  bool behind_turns = false;
};

namespace policy {

class Starts {
 public:
  Starts(const Ledger& ledger, Berths& berths, Reclaimer& reclaimer, const TurnGiver& turns,
         Sleepers& sleepers, const RoomForPeaks& peaks, std::vector<Action>& actions)
      : ledger_(ledger),
        berths_(berths),
        reclaimer_(reclaimer),
        turns_(turns),
        sleepers_(sleepers),
        peaks_(peaks),
        actions_(actions) {}

  const std::vector<Start>& queue() const { return queue_; }
  bool any_waits(DeviceId device) const;
  // What the daemon should hold for eager guarantees. A job's context goes before its own, which is
  // of no use without one.
  Bytes ballast(DeviceId device) const;
  // How much of the card the pool takes up.
  Bytes occupied(DeviceId device) const { return ledger_.device(device).held + ballast(device); }

  void add(Start start);
  bool cancel(Ticket ticket);
  void drop(ClientId client);
  void serve(Rounds& rounds, TimePoint now);

 private:
  // What a device offers to a start. `taken`: its context would fit, and another job's peak not.
  enum class Prospect : uint8_t { room, clearing, taken, full };

  bool serve(Start& start, Rounds& rounds, TimePoint now);
  bool pause_for(const Start& start, Rounds& rounds, TimePoint deadline);
  Prospect prospect_of(const Start& start, Round& round) const;
  Bytes lack_for_context(JobId job, DeviceId device) const;
  // How much of that lack may stand, since cached segments could still make up for it in time.
  Bytes spared_of_caches(const Start& start, DeviceId device) const;
  bool is_behind_turns(const Start& start, const Round& round) const;
  bool yield_would_help(const Start& start, Round& round) const;

  const Ledger& ledger_;
  Berths& berths_;
  Reclaimer& reclaimer_;
  const TurnGiver& turns_;
  Sleepers& sleepers_;
  const RoomForPeaks& peaks_;
  std::vector<Action>& actions_;
  std::vector<Start> queue_;
};

}  // namespace policy
}  // namespace vrampool
