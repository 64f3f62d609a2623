// How a function of the counter's becomes the hook of an entry point.
//
// It gets the counter, the real function and the arguments. It changes none of those and replaces
// nothing of the driver's work, and what is wrong with a call is the driver's to say.
#pragma once

#include "base/scope_exit.hpp"
#include "libclient/counter/counter.hpp"
#include "libclient/preload/switchboard.hpp"

namespace vrampool::counter {

// It joins the job at the first call. Null if that has failed, and in a forked child.
Counter* process_counter();

// Whether this thread is at work for the counter. Its calls then go straight to the driver: another
// preload, or a profiler's callback, can lead back into a hook.
bool& is_inside();

template <auto function>
struct Hook;

template <class... Arguments,
          CUresult (*function)(Counter&, CUresult (*)(Arguments...), Arguments...)>
struct Hook<function> {
  static_assert(sizeof...(Arguments) <= 5 && (std::is_scalar_v<Arguments> && ...),
                "The preload's stubs move five registers.");

  static CUresult call(CUresult (*real)(Arguments...), Arguments... arguments) try {
    bool& inside = is_inside();
    if (inside) return real(arguments...);
    inside = true;
    const ScopeExit leave{[&] { inside = false; }};
    Counter* counter = process_counter();
    return counter != nullptr ? function(*counter, real, arguments...) : real(arguments...);
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
};

template <auto function>
void hook(const preload::Switchboard& switchboard, std::initializer_list<const char*> symbols) {
  for (const char* symbol : symbols)
    switchboard.hook(symbol, reinterpret_cast<void*>(&Hook<function>::call));
}

// Each is in the file of its name.
void hook_blocks(const preload::Switchboard& switchboard);
void hook_devices(const preload::Switchboard& switchboard);
void hook_pools(const preload::Switchboard& switchboard);
void hook_vmm(const preload::Switchboard& switchboard);

}  // namespace vrampool::counter
