// When the memory outside the pool is measured. Nothing tells the daemon that it has grown.
#include "daemon/server.hpp"

namespace vrampool {
namespace {

constexpr Duration calm_period = 1s;
// For a GPU on which the pool holds memory, and less than `ample` is free beyond the headroom.
constexpr Duration tight_period = 100ms;
constexpr Bytes ample = 2_GiB;
// The same, while something waits or has lately changed. What grows once tends to grow again.
constexpr Duration busy_period = 25ms;

}  // namespace

void Server::measure(DeviceId id, std::function<void()> then) {
  device(id).measure([this, id, then = std::move(then)] {
    update_capacity(id, Clock::now());
    then();
    settle();
  });
}

void Server::update_capacity(DeviceId id, TimePoint now) {
  arbiter_.set_capacity(id, device(id).size(), device(id).capacity());
  arbiter_.set_card(id, device(id).card(now));
}

TimePoint Server::measurement_due(DeviceId id, TimePoint now) {
  const Card card = device(id).card(now);
  const DeviceAccount& totals = ledger().device(id);
  const Bytes taken = totals.held + totals.unmade + arbiter_.kept(id);
  const bool tight = (taken && taken + card.releasing + ample > card.usable()) ||
                     (totals.capacity < totals.size && arbiter_.contended(id));
  if (!tight) return device(id).measurement_due(calm_period);
  // A start waits to see that the chunks which were taken back for it are free.
  if (card.releasing && !arbiter_.starts().empty()) return device(id).measurement_due(0s);
  const bool busy = arbiter_.contended(id) || device(id).is_unsettled(now);
  return device(id).measurement_due(busy ? busy_period : tight_period);
}

}  // namespace vrampool
