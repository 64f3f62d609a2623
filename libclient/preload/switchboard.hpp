// What the preload gives the counter, which it loads when CUDA has started.
#pragma once

#include <atomic>

namespace vrampool::preload {

struct Switchboard {
  // From now on `function` gets that entry point's calls, with the real one before the arguments.
  void (*hook)(const char* symbol, void* function);
  // Every call of the driver sets it.
  std::atomic<bool>* stirred;
  // A flag of the calling thread's. One in a library that is loaded late would be allocated at each
  // thread's first use, and GCC 12's LeakSanitizer can crash on those.
  bool& (*thread_flag)();
};

}  // namespace vrampool::preload

// Any number of threads may call it.
extern "C" [[gnu::visibility("default")]] void vrampool_counter_attach(
    vrampool::preload::Switchboard switchboard);
