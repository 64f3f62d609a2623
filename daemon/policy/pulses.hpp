// Whether a client is at work on its device, from what it has been seen to do and when.
#pragma once

#include "base/floor_returns.hpp"
#include "daemon/policy/ledger.hpp"

namespace vrampool {

// A hint on a client: its stats page, and what the kernel says of it.
struct Signs {
  Bytes idle;
  uint64_t allocations = 0;
  FloorReturns returns;
  // Of all its threads, since it began. 0 if that is not known.
  Duration cpu_time{};
  // Spent on handing turns on and growing back, since it began.
  Duration handover_time{};
  // It waits for the driver, which can take longer than a step.
  bool growing = false;
};

namespace policy {

class Pulses {
 public:
  struct Pulse {
    Bytes idle;
    TimePoint allocated_at = TimePoint::max();
    // It had allocated, grown, or kept a core busy.
    TimePoint worked_at = TimePoint::max();
    // Of the latest that has ended.
    Duration step_time{};
    TimePoint step_began;
    TimePoint grew_at;
    Duration handover_time{};

    // For how long it has been growing, if it has in this step.
    std::optional<Duration> growth_time() const {
      return grew_at >= step_began ? std::optional{grew_at - step_began} : std::nullopt;
    }
  };

  void add_client(ClientId client) { clients_[client] = {}; }
  void remove_client(ClientId client) { clients_.erase(client); }
  // Gives the number of steps that it has ended since the last call, and not marked.
  uint64_t on_signs(ClientId client, const Signs& signs, TimePoint now);
  void on_step(ClientId client, TimePoint now);
  // `waited`: for the memory, which is no part of its step.
  void on_growth(ClientId client, bool waited, TimePoint now);

  // Its times lie in the future until it has first been seen.
  const Pulse& of(ClientId client) const { return clients_.at(client); }

 private:
  struct Watched : Pulse {
    std::optional<uint64_t> allocations;
    uint64_t returns = 0;
    uint64_t marks_since_return = 0;
    bool has_stepped = false;
    bool is_growing = false;
    Duration cpu_time{};
    TimePoint cpu_read_at;

    void end_steps(uint64_t count, TimePoint at);
  };

  std::unordered_map<ClientId, Watched> clients_;
};

}  // namespace policy
}  // namespace vrampool
