// The gate, which every call that can touch device memory passes. docs/design.md has the reasons.
//
// A call takes a place, on a cache line that is its thread's alone, and then looks at the gate. Who
// closes the gate looks at the places afterwards. So one of the two always sees the other.
#include <pthread.h>

#include <algorithm>
#include <array>
#include <utility>

#include "libclient/preload/gate_controls.hpp"
#include "libclient/preload/passage.hpp"
#include "libclient/preload/stubs.hpp"

namespace vrampool::preload {

// One constant each, since all at once are past what Clang will evaluate.
template <Entry entry>
constexpr Passage passage_at = Passage::escapes;
template <Entry entry>
  requires(entry < entry_count)
constexpr Passage passage_at<entry> = passage_of(names[entry]);

// The stubs read it by name.
extern "C" {
[[gnu::used]] extern constexpr auto preload_passages =
    []<Entry... all>(std::integer_sequence<Entry, all...>) {
      return std::array<Passage, stub_count>{passage_at<all>...};
    }(std::make_integer_sequence<Entry, stub_count>{});
}

namespace {

// A thread keeps to one until it finds it taken, so none has to be given back when a thread ends.
struct alignas(64) Place {
  std::atomic<const void*> thread;
};
constexpr size_t place_count = 4096;
constinit Place places[place_count];
// For a call within a call, as a profiler or another preload makes.
constinit Place inner;
constinit std::atomic<size_t> places_given;
[[gnu::tls_model("initial-exec")]] constinit thread_local Place* own_place = nullptr;

alignas(64) constinit std::atomic<bool> is_closed;
constinit std::atomic<bool> is_used;
constinit std::atomic<const Gatekeeper*> keeper;
alignas(64) constinit std::atomic<int> captures;
constinit std::atomic<const char*> escape;

[[gnu::always_inline]] inline Place* try_enter() {
  for (;; own_place = &places[places_given++ % place_count]) {
    if (own_place == nullptr) [[unlikely]] {
      continue;
    }
    const void* found = nullptr;
    if (own_place->thread.compare_exchange_strong(found, &own_place)) [[likely]] {
      break;
    }
    if (found == &own_place) return &inner;
  }
  if (is_closed) [[unlikely]] {
    own_place->thread.store(nullptr, std::memory_order_release);
    return nullptr;
  }
  if (!is_used.load(std::memory_order_relaxed)) is_used = true;
  return own_place;
}

void leave(void* place) {
  static_cast<Place*>(place)->thread.store(nullptr, std::memory_order_release);
}

void pin(Entry entry, const uint64_t* arguments) {
  const Gatekeeper* const told = keeper;
  for (const auto& [name, address, size] : pinnings) {
    if (told != nullptr && name == names[entry]) {
      told->pin(arguments[address], size >= 0 ? arguments[size] : 1);
    }
  }
}

// All but the usual case of preload_enter().
[[gnu::noinline]] Place* enter_slowly(Place* place, Entry entry, const uint64_t* arguments) {
  for (; place == nullptr; place = try_enter()) keeper.load()->await_opening();
  const Passage passage = preload_passages[entry];
  if (passage == Passage::pins) pin(entry, arguments);
  if (passage == Passage::escapes) note_escape(entry < entry_count ? names[entry] : nullptr);
  if (place != &inner && passage != Passage::allocates && passage != Passage::escapes) return place;
  leave(place);
  return nullptr;
}

bool appoint(const Gatekeeper* candidate) {
  const Gatekeeper* first = nullptr;
  if (!keeper.compare_exchange_strong(first, candidate)) return first == candidate;
  // A child can make no use of CUDA, and has no thread that would open the gate.
  pthread_atfork(nullptr, nullptr, [] { is_closed = false; });
  return true;
}

bool has_calls_in_flight() {
  const size_t given = std::min(places_given.load(), place_count);
  return std::any_of(places, places + given,
                     [](const Place& place) { return place.thread != nullptr; });
}

constexpr GateControls controls{.appoint = appoint,
                                .try_enter = []() -> void* { return try_enter(); },
                                .leave = leave,
                                .set_closed = [](bool closed) { is_closed = closed; },
                                .has_calls_in_flight = has_calls_in_flight,
                                .has_open_capture = [] { return captures > 0; },
                                .take_use = [] { return is_used.exchange(false); },
                                .escape = [] { return escape.load(); }};

}  // namespace

void note_escape(const char* name) {
  escape = name != nullptr ? name : "a function of the driver's that is newer than this vrampool";
}

// Null if the call is not in flight. `arguments` are the first six.
extern "C" [[gnu::used]] void* preload_enter(Entry entry, const uint64_t* arguments) {
  Place* const place = try_enter();
  if (place != nullptr && place != &inner && preload_passages[entry] == Passage::gated) [[likely]] {
    return place;
  }
  return enter_slowly(place, entry, arguments);
}

// Gives the driver's result back.
extern "C" [[gnu::used]] int preload_leave(Entry entry, void* place, int result) {
  // A capture also ends with CUDA_ERROR_STREAM_CAPTURE_INVALIDATED or _UNJOINED.
  const Passage passage = preload_passages[entry];
  if (passage == Passage::begins_capture && result == 0) ++captures;
  if (passage == Passage::ends_capture && (result == 0 || result == 901 || result == 904)) {
    if (captures-- <= 0) ++captures;
  }
  leave(place);
  return result;
}

}  // namespace vrampool::preload

const vrampool::preload::GateControls* vrampool_preload_gate_1() {
  return &vrampool::preload::controls;
}
