// The values in PauseOrder and PauseState. Released clients know them by number.
#pragma once

#include <cstdint>

namespace vrampool {

// What the daemon wants of a process. Each is answered with its state, once it is done.
enum class PauseStep : uint8_t {
  report,
  // Close the gate, and wait for the calls and the work behind it.
  drain,
  // After that, move the chunks out.
  evict,
  // Move them in again, if they are out, and open the gate.
  wake,
  // Keep the order's `held` and `reason`, for the next daemon.
  note,
};

enum class PauseStage : uint8_t { running, drained, paused };

// The `trouble` of a process that is to be paused if it is idle, and is not.
constexpr const char* not_idle_trouble = "It is using the GPU.";

}  // namespace vrampool
