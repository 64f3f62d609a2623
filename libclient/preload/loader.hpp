// The dlsyms that ours stands in front of.
//
// A sanitizer calls dlsym before it is ready for the functions that it intercepts, so these call
// nothing but the loader, and need no constructor.
#pragma once

#include <dlfcn.h>

#include <atomic>

namespace vrampool::preload {

using Dlsym = void* (*)(void*, const char*);

// A look-up by version passes over any other preload's.
inline Dlsym libcs_dlsym() {
  static constinit std::atomic<Dlsym> found;
  if (found == nullptr) found = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"));
  return found;
}

// The loader takes its caller from the return address, so this must be no tail call.
inline void* after_us(const char* name) {
  void* const volatile found = libcs_dlsym()(RTLD_NEXT, name);
  return found;
}

// Another preload's, or else libc's.
inline Dlsym next_dlsym() {
  static constinit std::atomic<Dlsym> found;
  if (found == nullptr) found = reinterpret_cast<Dlsym>(after_us("dlsym"));
  return found;
}

}  // namespace vrampool::preload
