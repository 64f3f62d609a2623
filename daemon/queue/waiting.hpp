// A run that waits for its GPUs, and what is said of it.
#pragma once

#include "daemon/policy/vacancies.hpp"
#include "daemon/queue/needs.hpp"
#include "daemon/transport/reply.hpp"

namespace vrampool {

struct Waiting {
  Reply reply;
  std::string name;
  std::string command;
  std::string origin;
  // The job that it was launched from.
  std::string outer;
  Wish wish;
  // It has no needs until they have been looked up.
  Candidate candidate;
  bool has_been_told = false;

  // On that device, or on any that it can use. Unset for a whole GPU.
  std::optional<Bytes> need(std::optional<DeviceId> device = {}) const;
  // But for why it waits.
  QueuedSnapshot describe(TimePoint now) const;
};

// `ahead` is the one for which the room is kept, if that is the obstacle. `largest_tenants` has a
// clause for each device.
std::string blocker_of(const Waiting& waiting, const Obstacle& obstacle, const Waiting* ahead,
                       const DeviceList& devices, const std::vector<std::string>& largest_tenants);

}  // namespace vrampool
