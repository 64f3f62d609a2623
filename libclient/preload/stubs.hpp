// Two stubs for each entry point of the table, and the way from them to the driver.
//
// The *export* has the entry point's name, and is what a direct link finds. It leads to whatever
// that link would have found without us. The *wrapper* is handed out by dlsym and cuGetProcAddress,
// and leads to the driver's own function. Neither knows the signature: it jumps or, for a call that
// is in flight at the gate, calls with a copy of as many arguments as any entry point has.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace vrampool::preload {

// Of one width, so that the loader has nothing to relocate.
inline constexpr char names[][56] = {
#define ENTRY(name) #name,
#include "libclient/preload/entry_points.inc"
#undef ENTRY
};
constexpr size_t entry_count = sizeof names / sizeof names[0];
// Past the table there are wrappers for the functions that it lacks.
constexpr size_t spare_count = 256;
constexpr size_t stub_count = entry_count + spare_count;

// An index into the table, or past it.
using Entry = size_t;

std::optional<Entry> entry_named(const char* name);
std::optional<Entry> entry_of_export(const void* function);
std::optional<Entry> entry_of_wrapper(const void* function);
void* wrapper_of(Entry entry);
// The gate no longer sees all work, because of that entry point or, with null, an unknown one.
void note_escape(const char* name);

// The stubs read these by name.
extern "C" {
// Where each wrapper leads, and each export once it has been called.
extern std::atomic<void*> preload_real[stub_count];
extern std::atomic<void*> preload_linked[entry_count];
// A hook is called instead, with that function before the arguments. They are at most five words.
extern std::atomic<void*> preload_hooks[stub_count];
// Every call sets it.
extern std::atomic<bool> preload_stirred;
// Calls are only tallied once somebody has asked: threads would fight over the cache lines.
extern std::atomic<bool> preload_tallies;
extern std::atomic<uint64_t> preload_calls[stub_count];

// For an export whose slot is empty. Gives the function to call.
void* preload_link(Entry entry);
}

}  // namespace vrampool::preload
