#pragma once

#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/ids.hpp"
#include "base/time.hpp"

namespace vrampool::policy {

// One walk past all that waits on a device, in order: admissions, starts, wakes and then
// requests. It carries what the earlier ones mean for the later ones.
struct Round {
  DeviceId device{};
  TimePoint now;

  // Memory is on its way back for an earlier request, and nobody else may take it.
  bool reclaiming = false;
  // Jobs are being paused for one.
  bool pausing = false;
  // The priority of the first request that cannot be served.
  std::optional<int> blocked_at;
  // How much the end of turns must free for something that waits.
  Bytes wanted_by_yield;
  // How long a turn may last, for the most pressing of them, to be worth its handover.
  Duration longest_turn = Duration::max();
  // That will not wait for much longer, so turns are cut short.
  bool hurry = false;
  // A start waits for no more than idle chunks.
  bool clears_for_start = false;
  // Some request will be served, or refused, without any holder's help.
  bool hopeful = false;

  // Sums over all holders, made at first need so that a walk stays linear. They must be cleared
  // when the ledger has changed.
  struct Sums {
    std::optional<Bytes> by_reclaim;
    std::optional<Bytes> by_yield;
  } sums;

  void want_yields(Bytes bytes, Duration patience_a_turn = {}) {
    wanted_by_yield = std::max(wanted_by_yield, bytes);
    longest_turn = std::min(longest_turn, patience_a_turn);
  }
};

// One for each device, in their order.
using Rounds = std::vector<Round>;

}  // namespace vrampool::policy
