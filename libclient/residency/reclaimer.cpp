#include "libclient/residency/reclaimer.hpp"

#include "base/thread.hpp"
#include "base/timeline.hpp"

namespace vrampool {
namespace {

// A chunk goes back between 1 and 1.25 idle timeouts after its last use.
constexpr int sweeps_per_timeout = 4;

}  // namespace

Reclaimer::Reclaimer(Connection& connection, std::span<const std::unique_ptr<DeviceHeap>> heaps)
    : connection_(connection),
      heaps_(heaps),
      thread_(start_thread("vrampool-shrink", [this] { run(); })) {}

Reclaimer::~Reclaimer() {
  {
    const Lock lock{mutex_};
    stopping_ = true;
  }
  for (const auto& heap : heaps_) heap->stop_waiting();
  wake_.notify_all();
  thread_.join();
}

void Reclaimer::request(const std::string& uuid, Bytes bytes) {
  const Lock lock{mutex_};
  requests_[uuid] = std::max(requests_[uuid], bytes);
  wake_.notify_all();
}

void Reclaimer::run() {
  TimePoint tidied = Clock::now();
  TimePoint swept = tidied;
  for (;;) {
    const Duration sweep_period = connection_.idle_timeout() / sweeps_per_timeout;
    const bool expires = sweep_period > 0s;
    const TimePoint due = std::min(tidied + 1s, expires ? swept + sweep_period : TimePoint::max());
    Lock lock{mutex_};
    while (!stopping_ && requests_.empty()) {
      if (!wake_.wait_until(mutex_, due)) break;
    }
    if (stopping_) return;
    const auto requests = std::exchange(requests_, {});
    lock.unlock();

    for (const auto& [uuid, bytes] : requests) reclaim(uuid, bytes);
    const TimePoint now = Clock::now();
    if (now >= tidied + 1s) {
      tidied = now;
      for (const auto& heap : heaps_) heap->tidy();
    }
    if (expires && now >= swept + sweep_period) {
      swept = now;
      for (const auto& heap : heaps_) heap->expire(sweeps_per_timeout);
    }
  }
}

void Reclaimer::reclaim(const std::string& uuid, Bytes bytes) {
  const TimelineRange range{"reclaim", bytes};
  const auto devices = connection_.backend().devices();
  for (size_t device = 0; device < devices.size(); ++device) {
    // A driver error will reach the program in its own next call. The chunks stay ours.
    if (devices[device].uuid != uuid) continue;
    (void)heaps_[device]->shrink(bytes, give_back_patience, Caller::reclaimer);
  }
  connection_.channel().post(wire::ReclaimedT{.device = uuid});
}

}  // namespace vrampool
