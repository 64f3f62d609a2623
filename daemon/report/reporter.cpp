#include "daemon/report/reporter.hpp"

#include "base/text.hpp"

namespace vrampool {

Snapshot Reporter::snapshot() {
  const TimePoint now = Clock::now();
  Snapshot snapshot;
  std::map<JobId, size_t> places;
  for (const auto& [id, job] : roster_.jobs()) {
    places[id] = snapshot.jobs.size();
    snapshot.jobs.push_back(describe(job, now));
  }
  snapshot.segments = named_.snapshot();
  const auto note_blocked = [&](JobId id, const auto& request, JobState state) {
    JobSnapshot& job = snapshot.jobs[places.at(id)];
    if (job.state != JobState::running) return;
    job.state = state;
    job.blocker = blocker(request);
    job.blocked_for = now - request.since;
  };

  for (const DeviceId id : device_ids(devices_.size())) {
    const DeviceAccount& account = ledger_.device(id);
    DeviceSnapshot& device = snapshot.devices.emplace_back();
    devices_[number(id)]->describe(device);
    for (const JobSnapshot& job : snapshot.jobs) {
      for (const JobOnDeviceSnapshot& on_device : job.devices) {
        if (on_device.uuid != device.uuid) continue;
        device.usage += on_device.usage;
        device.free_ranges += on_device.free_ranges;
      }
    }
    // Outsiders can push the capacity below what is held. The parts still add up to it.
    device.capacity = std::max(account.capacity, account.held);
    device.named = account.named;
    device.free = account.free();
    device.reserved = device.capacity - account.held - device.free;
    device.recent_peak_held = account.peak.get();
    device.activity = account.activity;
    device.waiting_requests = arbiter_.waiters(id).size();
    for (const Waiter& waiter : arbiter_.waiters(id)) {
      note_blocked(waiter.blocked_job(), waiter,
                   waiter.for_turn ? JobState::queued : JobState::waiting);
    }
  }
  for (const Admission& each : arbiter_.admissions()) {
    note_blocked(each.job, each, JobState::admitting);
  }
  for (const Start& each : arbiter_.starts()) {
    // One that needs no room goes with the next decision.
    if (each.devices.empty()) continue;
    note_blocked(ledger_.client(each.client).job, each, JobState::admitting);
  }
  return snapshot;
}

JobSnapshot Reporter::describe(const Job& job, TimePoint now) {
  const JobAccount& account = ledger_.job(job.id);
  JobSnapshot snapshot{.name = job.name,
                       .user = job.user.name,
                       .uid = job.user.uid,
                       .options = job.options.given(),
                       .priority = account.terms.priority,
                       .steps = job.tally.steps(),
                       .inherited_steps = job.tally.inherited_steps()};
  for (const ClientId id : account.clients) {
    const Client& client = roster_.client(id);
    snapshot.clients.push_back({client.pid, client.command, client.origin,
                                client.session != nullptr, arbiter_.ignores_reclaim(id, now)});
  }
  for (const DeviceId device : device_ids(devices_.size())) {
    const JobOnDevice& on_device = ledger_.job_on(job.id, device);
    const Activity& activity = on_device.activity;
    if (on_device.charge() || activity.grants != 0 || activity.waits != 0 ||
        activity.failures != Activity{}.failures) {
      snapshot.devices.push_back(describe(job, device));
    }
  }
  snapshot.inactive_for = std::max<Duration>(now - job.active_at, 0s);
  return snapshot;
}

JobOnDeviceSnapshot Reporter::describe(const Job& job, DeviceId device) {
  const JobOnDevice& on_device = ledger_.job_on(job.id, device);
  JobOnDeviceSnapshot snapshot{.uuid = uuid_of(device),
                               .ceiling = ledger_.ceiling(job.id, device),
                               .guarantee = on_device.guarantee,
                               .claim = on_device.claim,
                               .recent_peak_held = on_device.peak.get(),
                               .activity = on_device.activity};
  for (const ClientId id : ledger_.job(job.id).clients) {
    Client& client = roster_.client(id);
    if (!client.stakes.contains(device)) continue;
    const Bytes held = ledger_.held(id, device);
    // Nothing is known of a client that has not come back, and none of its bytes can be had.
    if (!client.stats) {
      snapshot.usage += {.held = held, .live = held};
      continue;
    }
    const StatsSample& sample = roster_.sample(client, device);
    snapshot.usage += sample.usage.fitted_to(held);
    snapshot.peak_live += std::min(sample.peak_live, ledger_.device(device).size);
    snapshot.free_ranges += sample.free_ranges;
  }
  snapshot.allocations = job.tally.allocations(device);
  snapshot.free_ranges.largest =
      std::min(snapshot.free_ranges.largest, snapshot.usage.held - snapshot.usage.live);
  return snapshot;
}

std::string Reporter::name_of(JobId id) const {
  if (ledger_.job(id).terms.named) return named_.name_of(id);
  const Job& job = roster_.job(id);
  return text("job {} of {}", quote(job.name), job.user.name);
}

std::string Reporter::largest_holder(DeviceId device, JobId except) const {
  std::pair<Bytes, JobId> largest;
  for (const JobId holder : ledger_.device(device).holders) {
    if (holder != except)
      largest = std::max(largest, {ledger_.job_on(holder, device).charge(), holder});
  }
  if (!largest.first)
    return text("The pool's capacity there is {}.", ledger_.device(device).capacity);
  return text("{} is free, and {} has the most, {}.", ledger_.device(device).free(),
              name_of(largest.second), largest.first);
}

std::string Reporter::blocker(const Waiter& waiter) const {
  const DeviceId device = waiter.device;
  if (!waiter.for_turn) {
    const Bytes kept = arbiter_.kept(device);
    return text("Waiting for {} on {}. {}{}", waiter.bytes, uuid_of(device),
                largest_holder(device, waiter.job),
                kept ? text(" {} is kept for the contexts of jobs that are starting.", kept) : "");
  }
  const std::set<ClientId>& running = arbiter_.turn_holders(device);
  if (running.empty()) {
    return text("Queued for a turn on {}, until its peak fits. {}", uuid_of(device),
                largest_holder(device, waiter.job));
  }
  return text("Queued for a turn on {}, behind {}{}.", uuid_of(device),
              name_of(ledger_.client(*running.begin()).job),
              running.size() > 1 ? text(" and {} more", running.size() - 1) : "");
}

std::string Reporter::blocker(const Start& start) const {
  const DeviceId device = start.devices.front();
  return text("Waiting for room for a CUDA context of about {} on {}{}{}. {}",
              devices_[number(device)]->card(Clock::now()).context, uuid_of(device),
              start.devices.size() > 1 ? " or another of its GPUs" : "",
              start.behind_turns ? ", beside the peaks of the jobs that take turns" : "",
              largest_holder(device, ledger_.client(start.client).job));
}

std::pair<DeviceId, std::string> Reporter::obstacle(const Admission& admission) const {
  DeviceId last{};
  for (const DeviceId device : device_ids(devices_.size())) {
    const Allowance& wanted = admission.terms.devices[number(device)];
    const Bytes rise = wanted.guarantee - ledger_.job_on(admission.job, device).guarantee;
    if (!rise) continue;
    if (const Bytes missing = ledger_.shortfall(admission.job, device, wanted.guarantee)) {
      return {device, text("the pool is short of {}", missing)};
    }
    const UserAccount user = ledger_.user(ledger_.job(admission.job).user, device);
    if (user.guaranteed + rise > wanted.user_guarantee || user.charged + rise > wanted.user_limit) {
      return {device, text("with the user's other jobs, it is past the user's cap of {}",
                           std::min(wanted.user_guarantee, wanted.user_limit))};
    }
    last = device;
  }
  return {last, "an earlier guarantee comes first"};
}

std::string Reporter::blocker(const Admission& admission) const {
  const auto [device, reason] = obstacle(admission);
  return text("Waiting for a guarantee of {} on {}: {}. {}",
              admission.terms.devices[number(device)].guarantee, uuid_of(device), reason,
              largest_holder(device, admission.job));
}

}  // namespace vrampool
