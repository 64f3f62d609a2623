// The preload's gate, as one client of the process keeps it.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/ids.hpp"
#include "base/result.hpp"
#include "libclient/preload/gate_controls.hpp"

namespace vrampool {

// Thread-safe.
class Gate {
 public:
  // The gate counts its holder as a call in flight.
  using Pass = std::unique_ptr<void, void (*)(void*)>;

  // Both are called on the program's threads, and must not call the gate.
  struct Listener {
    // The number of those who wait for the gate has changed.
    std::function<void()> on_knock;
    std::function<void(Address, Bytes)> on_pin;
  };

  // There is none without the preload, or while another client of the process has it. Everyone
  // then passes, and nothing else may be called.
  Gate();
  Gate(const Gate&) = delete;
  ~Gate();
  bool exists() const { return controls_ != nullptr; }

  // For the library's own work on chunks. It waits for an open gate, or SIGINT.
  Result<Pass> pass();
  std::optional<Pass> try_pass();

  // The last listener is no longer running when this returns.
  void listen(Listener listener);
  void close();
  void open();
  bool is_awaited() const;
  const preload::GateControls& controls() const { return *controls_; }

 private:
  const preload::GateControls* controls_ = nullptr;
};

}  // namespace vrampool
