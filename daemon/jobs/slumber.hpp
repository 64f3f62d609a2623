// Where a job and its processes stand with a pause. memory/pauses.hpp moves them on.
#pragma once

#include <map>
#include <optional>

#include "base/ids.hpp"
#include "ipc/pause.hpp"
#include "metrics/pause_figures.hpp"

namespace vrampool {

// What a process with a gate has last said, as PauseState has it.
struct ProcessSlumber {
  uint64_t order = 0;
  PauseStage stage = PauseStage::running;
  bool wanted = false;
  bool held = false;
  std::string reason;
  std::string trouble;
  Bytes host;
  std::map<DeviceId, Bytes> away;
  std::map<DeviceId, Bytes> pinned;

  Bytes pinned_on(DeviceId device) const {
    return pinned.contains(device) ? pinned.at(device) : 0_B;
  }
};

struct Slumber {
  // `queued`: for its memory.
  enum class Phase : uint8_t { awake, draining, leaving, paused, queued, waking };

  bool is_paused() const { return phase >= Phase::paused; }
  PauseFigures figures_at(TimePoint now) const {
    PauseFigures all = figures;
    if (is_paused()) all.paused += now - paused_at;
    return all;
  }

  Phase phase = Phase::awake;
  // Only `vrampool resume` ends it.
  bool held = false;
  TimePoint paused_at;
  // Since when a call has waited for it to wake.
  std::optional<TimePoint> blocked_since;
  // It has woken lately, and until then is paused for no request that can still wait.
  TimePoint spared_until;
  // Why the latest pause or waking has failed, in whole or in part.
  std::string trouble;
  PauseFigures figures;
};

}  // namespace vrampool
