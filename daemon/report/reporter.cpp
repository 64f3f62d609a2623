#include "daemon/report/reporter.hpp"

#include "daemon/jobs/pausable.hpp"
#include "daemon/queue/needs.hpp"

namespace vrampool {

Snapshot Reporter::snapshot() {
  const TimePoint now = scheduler_.now();
  Snapshot snapshot;
  snapshot.version = VRAMPOOL_VERSION_TEXT;
  snapshot.backend = to_text(backend_);
  snapshot.metrics_address = metrics_address_;
  snapshot.uptime = now - started_;
  snapshot.paused_capacity = roster_.policy().paused_capacity.of(machine_memory());
  snapshot.segments = segments();
  snapshot.segments_dropped = catalog_.drops();
  std::map<JobId, size_t> places;
  for (const auto& [id, job] : roster_.jobs()) {
    places[id] = snapshot.jobs.size();
    snapshot.jobs.push_back(describe(job, now));
  }
  const auto note_blocked = [&](JobId id, const auto& request, JobState state) {
    JobSnapshot& job = snapshot.jobs[places.at(id)];
    if (job.state != JobState::running) return;
    job.state = state;
    job.blocker = blockers_.of(request);
    job.blocked_for = now - request.since;
  };
  for (const DeviceId id : devices_.list().ids()) {
    snapshot.devices.push_back(describe(id, snapshot.jobs));
    for (const Waiter& waiter : arbiter_.waiters(id)) {
      note_blocked(waiter.blocked_job, waiter,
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
  for (const Waits::Wait& wait : waits_.all()) {
    const std::optional<ClientId>& client = wait.reply.session().client;
    if (client && catalog_.segments().contains(wait.segment)) {
      note_blocked(ledger_.job_of(*client), wait, JobState::waiting);
    }
  }
  return snapshot;
}

DeviceSnapshot Reporter::describe(DeviceId id, const std::vector<JobSnapshot>& jobs) const {
  DeviceSnapshot device;
  devices_[id].describe(device);
  if (device.health == Health::ok && !state_.trouble().empty()) {
    device.health = Health::degraded;
    device.trouble = state_.trouble();
  }
  for (const JobSnapshot& job : jobs) {
    for (const JobOnDeviceSnapshot& there : job.devices) {
      if (there.uuid != device.uuid) continue;
      device.usage += there.usage;
      device.free_ranges += there.free_ranges;
    }
  }
  for (const auto& [job, known] : roster_.jobs()) {
    device.saved += ledger_.job_on(job, id).most_held - ledger_.job_on(job, id).held;
  }
  device.outsiders = outsiders_on(id);
  const DeviceAccount& account = ledger_.device(id);
  // Outsiders can push the capacity below what is held. The parts still add up to it.
  device.capacity = std::max(account.capacity, account.held);
  device.named = account.named;
  device.free = account.free();
  device.reserved = device.capacity - account.held - device.free;
  device.recent_peak_held = account.peak.get();
  device.activity = account.activity;
  device.waiting_requests = arbiter_.waiters(id).size();
  return device;
}

std::vector<OutsiderSnapshot> Reporter::outsiders_on(DeviceId id) const {
  std::vector<OutsiderSnapshot> outsiders;
  for (const Outsider& each : devices_[id].processes()) {
    const auto is_it = [&](const auto& entry) { return entry.second.is_in(each.process.pid); };
    if (std::ranges::any_of(roster_.clients(), is_it)) continue;
    outsiders.push_back({each.process.pid, each.name,
                         each.uid ? roster_.user_of(*each.uid).name : "", each.process.bytes});
  }
  return outsiders;
}

JobSnapshot Reporter::describe(const Job& job, TimePoint now) {
  const JobAccount& account = ledger_.job(job.id);
  JobSnapshot snapshot{.name = job.name,
                       .user = job.user.name,
                       .uid = job.user.uid,
                       .options = job.options.given(),
                       .priority = account.terms.priority,
                       .age = std::max<Duration>(now - job.began, 0s),
                       .steps = job.tally.steps(),
                       .inherited_steps = job.tally.inherited_steps()};
  for (const ClientId id : account.clients) {
    if (!ledger_.role(id).is_beside_heap())
      snapshot.clients.push_back(describe(roster_.client(id), now));
  }
  const bool has_chosen = std::ranges::any_of(
      account.on_devices, [](const JobOnDevice& there) { return !!there.most_held; });
  for (const DeviceId device : devices_.list().ids()) {
    const JobOnDevice& there = ledger_.job_on(job.id, device);
    const Activity& activity = there.activity;
    if (there.charge() || job.seats.contains(device) || activity.grants != 0 ||
        activity.waits != 0 || activity.failures != Activity{}.failures ||
        managed_by(job, device)) {
      snapshot.devices.push_back(describe(job, device));
      snapshot.devices.back().unused_guarantee =
          there.guarantee && !there.most_held && (has_chosen || snapshot.age >= long_inactive);
    }
  }
  describe_pauses(job, snapshot, now);
  snapshot.inactive_for = std::max<Duration>(now - job.active_at, 0s);
  return snapshot;
}

void Reporter::describe_pauses(const Job& job, JobSnapshot& snapshot, TimePoint now) const {
  const Slumber& slumber = job.slumber;
  snapshot.pauses = slumber.figures_at(now);
  if (!slumber.is_paused()) {
    const Result<> able = check_pausable(job, roster_, ledger_);
    snapshot.pause_obstacle = able ? slumber.trouble : able.error().message;
    if (!able) return;
    Bytes live;
    for (JobOnDeviceSnapshot& there : snapshot.devices) {
      const DeviceId device = *roster_.devices().find(there.uuid);
      for (const Client* client : gated_clients(job, roster_, ledger_)) {
        there.pinned += client->slumber->pinned_on(device);
      }
      live += there.usage.live.beyond(there.counted + there.pinned);
    }
    if (const auto fits = check_paused_capacity(live, arbiter_.sleepers().host_room(job.id));
        !fits) {
      snapshot.pause_obstacle = fits.error().message;
    } else if (slumber.trouble.empty() && now < slumber.spared_until) {
      snapshot.pause_obstacle = text(
          "It has just woken, and for {} more is paused only by hand, or for a request that would "
          "fail.",
          slumber.spared_until - now);
    }
    return;
  }
  snapshot.state = JobState::paused;
  snapshot.blocker = blockers_.of(job);
  snapshot.asleep_for = now - slumber.paused_at;
  snapshot.blocked_for = now - slumber.blocked_since.value_or(now);
  snapshot.paused = host_bytes(job, roster_, ledger_);
}

// With its twin, as one process.
ClientSnapshot Reporter::describe(const Client& client, TimePoint now) const {
  ClientSnapshot snapshot{client.pid, client.command, client.origin, /*connected=*/true};
  for (const ClientId id : std::set{client.id, ledger_.role(client.id).twin.value_or(client.id)}) {
    snapshot.connected &= roster_.client(id).session != nullptr;
    snapshot.ignores_reclaim |= arbiter_.ignores_reclaim(id, now);
    for (const Bytes held : ledger_.client(id).held) snapshot.held += held;
  }
  return snapshot;
}

Bytes Reporter::managed_by(const Job& job, DeviceId device) {
  Bytes sum;
  for (const ClientId id : ledger_.job(job.id).clients) {
    Client& client = roster_.client(id);
    if (ledger_.role(id).counter && client.devices.contains(device))
      sum += roster_.sample(client, device).counting.managed;
  }
  return sum;
}

JobOnDeviceSnapshot Reporter::describe(const Job& job, DeviceId device) {
  const JobOnDevice& there = ledger_.job_on(job.id, device);
  // A courtesy is of no account until somebody queues.
  const bool contested = std::ranges::any_of(arbiter_.waiters(device), &Waiter::for_turn);
  JobOnDeviceSnapshot snapshot{
      .uuid = devices_.list()[device].uuid,
      .ceiling = ledger_.ceiling(job.id, device),
      .guarantee = there.guarantee,
      .claim = contested ? there.claim + there.courtesy_claim : there.claim,
      .seat = std::min(seat_of(job, ledger_, device).value_or(0_B), ledger_.device(device).size),
      .recent_peak_held = there.peak.get(),
      .activity = there.activity,
      .managed = managed_by(job, device)};
  for (const ClientId id : ledger_.job(job.id).clients) {
    Client& client = roster_.client(id);
    if (!client.devices.contains(device)) continue;
    const Bytes held = ledger_.held(id, device);
    // Nothing is known of a client that has not come back, and none of its bytes can be had.
    if (!client.stats) {
      snapshot.usage += {.held = held, .live = held};
      if (ledger_.role(id).counter) snapshot.counted += held;
      continue;
    }
    const StatsSample& sample = roster_.sample(client, device);
    const Bytes orphaned = std::min(client.devices.at(device).orphaned, held);
    snapshot.usage += {.held = orphaned, .live = orphaned};
    const Usage own = sample.usage.fitted_to(held - orphaned);
    snapshot.usage += own;
    if (ledger_.role(id).counter) snapshot.counted += own.live + own.rounding;
    snapshot.peak_live += std::min(sample.peak_live, ledger_.device(device).size);
    snapshot.free_ranges += sample.free_ranges;
  }
  snapshot.allocations = job.tally.allocations(device);
  snapshot.free_ranges.largest =
      std::min(snapshot.free_ranges.largest, snapshot.usage.held - snapshot.usage.live);
  return snapshot;
}

std::vector<SegmentSnapshot> Reporter::segments() const {
  std::vector<SegmentSnapshot> all;
  for (const auto& [id, segment] : catalog_.segments()) all.push_back(describe(segment));
  std::ranges::stable_sort(all, {}, [](const auto& each) { return std::tie(each.name, each.uid); });
  return all;
}

SegmentSnapshot Reporter::describe(const NamedSegment& segment) const {
  const SegmentRecord& record = segment.record;
  SegmentSnapshot shown{
      .name = record.name,
      .user = segment.owner.name,
      .uid = record.uid,
      .gid = record.gid,
      .mode = record.mode,
      .state = record.removed     ? SegmentState::removed
               : record.published ? SegmentState::published
                                  : SegmentState::filling,
      .placement = record.devices.empty()       ? ""
                   : record.devices.size() == 1 ? "single"
                   : record.replicated          ? "replicated"
                                                : "striped",
      .dtype = record.dtype,
      .shape = record.shape,
      .size = Bytes{record.bytes},
      .max_size = Bytes{record.max_bytes},
      .address = record.address,
      .reloadable = record.reloadable,
      .filler_pid = segment.filler ? roster_.client(segment.filler->first).pid : 0,
      .pinned = bytes_on(record.chunks, in_host_memory)};
  if (record.keep_ms >= 0) shown.keep = 1ms * record.keep_ms;
  std::set<ClientId> clients;
  for (const auto& [client, id] : segment.attachments) clients.insert(client);
  shown.clients = clients.size();
  for (const ClientId id : clients) {
    const Job& job = roster_.job(roster_.client(id).job);
    shown.holders.push_back({roster_.client(id).pid, job.name, job.user.name});
  }
  shown.waiters = waits_.count(segment);
  for (const DeviceId device : devices_.list().ids()) {
    const Bytes held = ledger_.held(segment.account, device);
    if (held) shown.held[devices_.list()[device].uuid] = held;
  }
  return shown;
}

}  // namespace vrampool
