#include "daemon/jobs/tally.hpp"

#include <algorithm>
#include <utility>

namespace vrampool {

void Tally::add_client(ClientId client) { members_[client].step = steps_; }

void Tally::remove_client(ClientId client) {
  if (members_.extract(client).mapped().step < steps_) return;
  // The leader has gone, and the count must not stand still until a slower client catches up. One
  // that is a single step behind is a rank that is about to end the same step.
  for (auto& [id, member] : members_) {
    if (member.step + 1 < steps_) member.step = steps_;
  }
}

void Tally::inherit_steps(ClientId client, uint64_t steps) {
  members_.at(client).step = steps;
  steps_ = inherited_steps_ = std::max(inherited_steps_, steps);
}

void Tally::on_step(ClientId client) { steps_ = std::max(steps_, ++members_.at(client).step); }

void Tally::on_allocations(ClientId client, DeviceId device, uint64_t reported, TimePoint now) {
  Page& page =
      members_.at(client).pages.try_emplace(device, Page{now, reported, reported}).first->second;
  // A stray write can leave anything on the page, and no heap makes a block in a nanosecond.
  const uint64_t possible = (now - page.first_read) / std::chrono::nanoseconds{1};
  if (reported <= page.highest || reported - page.first > possible) return;
  allocations_[device] += reported - std::exchange(page.highest, reported);
}

uint64_t Tally::allocations(DeviceId device) const {
  const auto entry = allocations_.find(device);
  return entry != allocations_.end() ? entry->second : 0;
}

}  // namespace vrampool
