// All that is so in a history at one moment, by the model's own books.
#pragma once

#include <deque>

#include "tests/daemon/policy/plan.hpp"

namespace vrampool::test {

struct Rank {
  ClientId id{};
  std::vector<Bytes> held, live;
  // The part of both that it has borrowed from a job that has ended, on its first device.
  Bytes orphaned;
  std::optional<Ticket> start;
  bool has_context = false;
  int step = 0;
  int phase = 0;
  Bytes step_top;
  Bytes high;
  Duration busy_until{};
  Duration maps_until{};
  std::optional<Request> request;
  Duration asked_at{};
  bool yield_wanted = false;
  bool has_yielded = false;
  std::deque<action::Reclaim> reclaims;
  Signs signs;
  enum class Opening : uint8_t { none, waiting, filling, open } opening = Opening::none;

  bool waits() const { return request || opening == Opening::waiting; }
};

struct ModelJob {
  enum class State : uint8_t { unborn, admitting, launching, running, ended };

  Plan plan;
  JobId id{};
  State state = State::unborn;
  // Its admission's, and then its launcher's start's.
  Ticket ticket{};
  ClientId launcher{};
  Duration joins_at = never;
  std::vector<Rank> ranks;
  Outcome outcome;

  bool is_admitted() const { return state == State::launching || state == State::running; }
  bool uses(DeviceId device) const { return std::ranges::count(plan.devices, device) != 0; }
  Bytes held(DeviceId device) const {
    Bytes sum;
    for (const Rank& rank : ranks) sum += rank.held[number(device)];
    return sum;
  }
};

// It goes with the last process that has it open.
struct ModelSegment {
  JobId job{};
  ClientId account{};
  uid_t user = 0;
  // 0 until it is filled.
  Bytes held;
  ClientId filler{};
  std::set<ClientId> users;
};

struct Scene {
  // With nothing outside the pool, and the capacity at its default.
  std::vector<Bytes> sizes;
  Bytes context;
  Bytes headroom;

  Duration time{};
  std::deque<ModelJob> jobs;
  std::map<DeviceId, ModelSegment> segments;
  // Segments that nobody opens.
  struct Cache {
    ClientId account;
    DeviceId device;
    Bytes held;
  };
  std::map<JobId, Cache> caches;
  // With what each has got.
  std::vector<std::pair<Outsider, Bytes>> outsiders;
  std::vector<Reload> reloads;
  // Something has happened that the ledger has to take as it is, whether or not it fits.
  bool overdrawn = false;

  TimePoint now() const { return TimePoint{} + 1h + time; }
  std::vector<DeviceId> devices() const { return device_ids(sizes.size()); }
  Bytes size(DeviceId device) const;
  Bytes held(DeviceId device) const;
  uint64_t contexts(DeviceId device) const;
  Bytes foreign(DeviceId device) const;
  // What contexts and outsiders leave of the card.
  Bytes left(DeviceId device) const;
  Bytes capacity(DeviceId device) const {
    return std::min(size(device), left(device).beyond(headroom));
  }
  Terms terms_of(const Plan& plan) const;
};

}  // namespace vrampool::test
