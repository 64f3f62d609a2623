#include "libclient/residency/gate.hpp"

#include <atomic>

#include "base/mutex.hpp"
#include "libclient/link/interrupt.hpp"

// Null in a process without the preload.
#pragma weak vrampool_preload_gate_1

namespace vrampool {
namespace {

// The program's threads may be in it after the client has gone, so it is never destroyed.
struct Lodge {
  std::atomic<bool> is_taken = false;
  std::atomic<int> waiting = 0;
  Mutex mutex;
  Condition opened;
  bool is_closed GUARDED_BY(mutex) = false;
  Gate::Listener listener GUARDED_BY(mutex);
};

Lodge& the_lodge() {
  static auto* const lodge = new Lodge;
  return *lodge;
}

// False if `interrupt` has fired first.
bool await_opening(const InterruptWatch* interrupt) {
  Lodge& lodge = the_lodge();
  const Lock lock{lodge.mutex};
  if (!lodge.is_closed) return true;
  ++lodge.waiting;
  if (lodge.listener.on_knock) lodge.listener.on_knock();
  while (lodge.is_closed && (interrupt == nullptr || !interrupt->fired())) {
    lodge.opened.wait_until(lodge.mutex,
                            Clock::now() + (interrupt != nullptr ? interrupt_poll : 1h));
  }
  --lodge.waiting;
  if (lodge.is_closed && lodge.listener.on_knock) lodge.listener.on_knock();
  return !lodge.is_closed;
}

void pin(uint64_t address, uint64_t bytes) {
  Lodge& lodge = the_lodge();
  const Lock lock{lodge.mutex};
  if (lodge.listener.on_pin) lodge.listener.on_pin(address, std::min(Bytes{bytes}, max_size));
}

constexpr preload::Gatekeeper keeper{[] { await_opening(nullptr); }, pin};

}  // namespace

Gate::Gate() {
  if (vrampool_preload_gate_1 == nullptr || !vrampool_preload_gate_1()->appoint(&keeper)) return;
  if (!the_lodge().is_taken.exchange(true)) controls_ = vrampool_preload_gate_1();
}

Gate::~Gate() {
  if (!exists()) return;
  open();
  the_lodge().is_taken = false;
}

std::optional<Gate::Pass> Gate::try_pass() {
  if (!exists()) return Pass{nullptr, nullptr};
  Pass pass{controls_->try_enter(), controls_->leave};
  return pass ? std::optional{std::move(pass)} : std::nullopt;
}

Result<Gate::Pass> Gate::pass() {
  for (;;) {
    if (std::optional<Pass> pass = try_pass()) return std::move(*pass);
    if (const InterruptWatch interrupt; !await_opening(&interrupt)) {
      return error(Status::interrupted, "Interrupted while waiting for the job to be resumed.");
    }
  }
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): only for the one that exists

void Gate::listen(Listener listener) {
  Lodge& lodge = the_lodge();
  const Lock lock{lodge.mutex};
  lodge.listener = std::move(listener);
}

bool Gate::is_awaited() const { return the_lodge().waiting != 0; }

// NOLINTEND(readability-convert-member-functions-to-static)

void Gate::close() {
  Lodge& lodge = the_lodge();
  const Lock lock{lodge.mutex};
  lodge.is_closed = true;
  controls_->set_closed(true);
}

void Gate::open() {
  Lodge& lodge = the_lodge();
  const Lock lock{lodge.mutex};
  lodge.is_closed = false;
  controls_->set_closed(false);
  lodge.opened.notify_all();
}

}  // namespace vrampool
