#include "tests/daemon/policy/oracle.hpp"

#include <gtest/gtest.h>

namespace vrampool::test {
namespace {

Bytes guarantee_of(const Scene& scene, const ModelJob& job, DeviceId device) {
  return scene.terms_of(job.plan).devices[number(device)].guarantee;
}

void check_job(const Scene& scene, const Ledger& ledger, const ModelJob& job, DeviceId device) {
  const JobOnDevice& booked = ledger.job_on(job.id, device);
  ASSERT_EQ(booked.held.count(), job.held(device).count());
  if (scene.overdrawn) return;
  ASSERT_LE(booked.held.count(), job.plan.allowance.limit.count());
  ASSERT_LE(ledger.user(job.plan.user, device).charged.count(),
            job.plan.allowance.user_limit.count());
  const Bytes in_segment = scene.segments.contains(device) ? scene.segments.at(device).held : 0_B;
  ASSERT_GE((booked.guarantee + in_segment).count(), guarantee_of(scene, job, device).count())
      << "a guarantee is not whole";
}

// One that waits for a segment goes on if its filler does.
bool is_waiting_for_memory(const Scene& scene, const ModelJob& job, const Rank& rank) {
  if (rank.opening != Rank::Opening::waiting) return rank.request.has_value();
  const auto segment = scene.segments.find(job.plan.devices[0]);
  return segment != scene.segments.end() &&
         std::ranges::any_of(scene.jobs, [&](const ModelJob& other) {
           return std::ranges::any_of(other.ranks, [&](const Rank& filler) {
             return filler.id == segment->second.filler && filler.request;
           });
         });
}

// What will stay in the way, even if all who are not waiting go.
Bytes kept_by_waiters(const Scene& scene, DeviceId device) {
  Bytes kept;
  bool segment_stays = false;
  for (const ModelJob& job : scene.jobs) {
    std::optional<Bytes> held;
    for (const Rank& rank : job.ranks) {
      if (!is_waiting_for_memory(scene, job, rank)) continue;
      held = held.value_or(0_B) + rank.held[number(device)];
      segment_stays |= job.plan.devices[0] == device && rank.opening != Rank::Opening::none;
      if (job.uses(device)) kept += scene.context;
    }
    if (held) kept += std::max(*held, guarantee_of(scene, job, device));
  }
  return kept +
         (segment_stays && scene.segments.contains(device) ? scene.segments.at(device).held : 0_B);
}

}  // namespace

void check_books(const Scene& scene, const Arbiter& arbiter) {
  const Ledger& ledger = arbiter.ledger();
  for (const DeviceId device : scene.devices()) {
    Bytes expected;
    for (const ModelJob& job : scene.jobs) {
      if (!job.is_admitted()) continue;
      check_job(scene, ledger, job, device);
      if (!job.uses(device)) continue;
      expected += scene.context * (job.state == ModelJob::State::launching
                                       ? 1
                                       : std::ranges::count(job.ranks, false, &Rank::has_context));
    }
    ASSERT_LE(arbiter.kept(device).count(), expected.count()) << "room is kept for nobody";
    ASSERT_EQ(ledger.device(device).held.count(), scene.held(device).count());
    ASSERT_LE(scene.held(device).count(), scene.left(device).count());
    if (scene.overdrawn) continue;
    ASSERT_LE(ledger.device(device).charged.count(), scene.size(device).count());
  }
}

void check_waiters(const Scene& scene, const Arbiter& arbiter) {
  const Ledger& ledger = arbiter.ledger();
  bool any_waits = false;
  bool any_can_move = false;
  for (const ModelJob& job : scene.jobs) {
    any_can_move |= job.state == ModelJob::State::launching;
    for (const Rank& rank : job.ranks) {
      any_can_move |= !is_waiting_for_memory(scene, job, rank) || rank.held != rank.live;
      if (!rank.request) continue;
      any_waits = true;
      const auto [device, bytes] = std::pair{rank.request->device, rank.request->bytes};
      // Contexts can take the memory behind a guarantee, like all else outside the pool.
      if (scene.held(device) + bytes > scene.capacity(device) || rank.request->on_behalf_of)
        continue;
      ASSERT_GT((job.held(device) + bytes).count(), ledger.job_on(job.id, device).guarantee.count())
          << "waits within its guarantee";
    }
  }
  for (const DeviceId device : scene.devices()) {
    any_can_move |= arbiter.kept(device) || scene.foreign(device);
    for (const Waiter& waiter : arbiter.waiters(device)) {
      const Terms& terms = ledger.terms(waiter.job);
      any_can_move |= !!arbiter.guarantee_ahead_of(waiter.blocked_job, device, waiter.bytes);
      if (waiter.for_turn && !terms.courtesy) continue;
      const TimePoint since =
          waiter.for_turn ? waiter.since : std::max(waiter.since, waiter.withheld_at);
      const Duration grace = waiter.for_turn ? 0s : driver_patience;
      ASSERT_LE(scene.now() - since, terms.wait + grace);
      ASSERT_LE(scene.now() - waiter.since, 2 * terms.wait + grace + reclaim_patience);
    }
  }
  ASSERT_TRUE(!any_waits || any_can_move) << "a deadlock went unseen";
}

void check_deadlock(const Scene& scene, const ModelJob& job, const Request& request) {
  const DeviceId device = request.device;
  const Bytes room = scene.sizes[number(device)];
  // Below that, the contexts may not matter.
  const Bytes hidden = room - scene.size(device);
  const Bytes guaranteed = guarantee_of(scene, job, device).beyond(job.held(device));
  EXPECT_GT((kept_by_waiters(scene, device) + hidden + request.bytes.beyond(guaranteed)).count(),
            room.count())
      << "those who are not waiting could still make room";
}

}  // namespace vrampool::test
