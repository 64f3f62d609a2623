// What the preload gives the counter, which it loads when CUDA has started.
#pragma once

#include <atomic>

namespace vrampool::preload {

struct Switchboard {
  // From now on `function` gets that entry point's calls, with the real one before the arguments.
  void (*hook)(const char* symbol, void* function);
  // Every call of the driver sets it.
  std::atomic<bool>* stirred;
};

}  // namespace vrampool::preload

// Any number of threads may call it.
extern "C" [[gnu::visibility("default")]] void vrampool_counter_attach(
    vrampool::preload::Switchboard switchboard);
