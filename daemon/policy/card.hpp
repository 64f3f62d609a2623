// A GPU's own memory, as opposed to the pool's part of it.
#pragma once

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace vrampool {

// What a CUDA context is taken to need until one has been measured, and at most.
constexpr Bytes assumed_context = 640_MiB;
// How long the driver has been seen to take over freeing a dead process's memory, and a little
// more.
constexpr Duration release_lag = 20s;
// Even a job that does not wait gives the driver this long.
constexpr Duration driver_patience = 5s;

// By default, a device on which nothing outside the pool matters.
struct Card {
  // All its memory, less what is in use outside the pool.
  Bytes left = max_size;
  Bytes headroom;
  // What is in use outside the pool, but for the memory of clients that have ended.
  Bytes outside;
  // The part of that which is not known to be the clients' contexts, and so may go at any time.
  Bytes foreign;
  // How many clients have a context here.
  uint64_t contexts = 0;
  // In use outside the pool, and expected back: the driver has yet to free it.
  Bytes returning;
  // It has been expected for longer than release_lag. A forked child may be keeping it.
  bool overdue = false;
  // Off the ledger, and not yet seen to be free.
  Bytes releasing;
  // What a process that starts will need.
  Bytes context;
  // Idle chunks go until this much is free, for a context that comes unannounced.
  Bytes spare;

  // What the pool may hold with the headroom whole.
  Bytes usable() const { return left.beyond(headroom); }
};

}  // namespace vrampool
