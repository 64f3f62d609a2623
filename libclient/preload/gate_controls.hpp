// What the preload offers a library that pauses the process. The two may be of different releases,
// so any change here takes a new symbol.
#pragma once

#include <cstdint>

namespace vrampool::preload {

// Both are called on the program's threads, before the driver.
struct Gatekeeper {
  // For a call that has found the gate closed.
  void (*await_opening)();
  // The program ties something to the memory at these addresses that a new chunk would lack.
  void (*pin)(uint64_t address, uint64_t bytes);
};

struct GateControls {
  // False if the process has another. It must last for ever.
  bool (*appoint)(const Gatekeeper* keeper);

  // As a call of the driver does. Null if the gate is closed, and otherwise to be given to leave().
  void* (*try_enter)();
  void (*leave)(void* place);

  void (*set_closed)(bool closed);
  // Once this is false behind a closed gate, it is true again only for moments, and for no call.
  bool (*has_calls_in_flight)();
  bool (*has_open_capture)();
  // Whether a call has entered since this was last asked.
  bool (*take_use)();
  // Names a call after which the gate is no longer sure to see all work, or is null.
  const char* (*escape)();
};

}  // namespace vrampool::preload

extern "C" [[gnu::visibility("default")]] const vrampool::preload::GateControls*
vrampool_preload_gate_1();
