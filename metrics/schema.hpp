// The JSON of a status, a failure and the history. The daemon writes by these lists, and the
// command reads by them. A released name never changes.
#pragma once

#include "metrics/failure_record.hpp"
#include "metrics/job_record.hpp"
#include "metrics/json.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

template <class Field>
void fields(Field field, Is<Usage> auto& usage) {
  field("held_bytes", usage.held);
  field("live_bytes", usage.live);
  field("rounding_bytes", usage.rounding);
  field("idle_bytes", usage.idle);
  if constexpr (Field::writes) {
    field("trapped_bytes", usage.trapped());
    field("fragmentation_ratio", usage.fragmentation());
  } else {
    // The parts must add up, whatever another process has said.
    usage = usage.fitted_to(usage.held);
  }
}

void fields(auto field, Is<OutsiderSnapshot> auto& outsider) {
  field("pid", outsider.pid);
  field("name", outsider.name);
  field("user", outsider.user);
  field("used_bytes", outsider.bytes);
}

void fields(auto field, Is<DeviceSnapshot> auto& device) {
  field("uuid", device.uuid);
  field("index", device.index);
  field("name", device.name);
  field("total_bytes", device.total);
  field("outside_bytes", device.outside);
  field("outside_processes", device.outsiders);
  field("capacity_bytes", device.capacity);
  fields(field, device.usage);
  field("named_bytes", device.named);
  field("reserved_bytes", device.reserved);
  field("free_bytes", device.free);
  field("health", device.health);
  field("trouble", device.trouble);
  field("waiting_requests", device.waiting_requests);
}

void fields(auto field, Is<JobOnDeviceSnapshot> auto& on_device) {
  field("uuid", on_device.uuid);
  fields(field, on_device.usage);
  field("counted_bytes", on_device.counted);
  field("managed_bytes", on_device.managed);
  field("ceiling_bytes", on_device.ceiling);
  field("guarantee_bytes", on_device.guarantee);
  field("claim_bytes", on_device.claim);
  field("seat_bytes", on_device.seat);
  field("unused_guarantee", on_device.unused_guarantee);
  field("reclaimed_bytes", on_device.activity.reclaimed);
  field("waits", on_device.activity.waits);
  field("turns", on_device.activity.turns);
}

void fields(auto field, Is<ClientSnapshot> auto& client) {
  field("pid", client.pid);
  field("command", client.command);
  field("origin", client.origin);
  field("connected", client.connected);
  field("ignores_reclaim", client.ignores_reclaim);
  field("held_bytes", client.held);
}

void fields(auto field, Is<PauseFigures> auto& pauses) {
  field("count", pauses.count);
  field("moved_bytes", pauses.moved);
  field("paused_seconds", pauses.paused);
  field("waking_seconds", pauses.waking);
  field("reason", pauses.reason);
  field("stayed_bytes", pauses.stayed);
  field("latest_waking_seconds", pauses.latest_waking);
}

template <class Field>
void fields(Field field, Is<JobSnapshot> auto& job) {
  field("name", job.name);
  field("user", job.user);
  field("uid", job.uid);
  field("options", job.options);
  field("priority", job.priority);
  field("state", job.state);
  field("blocker", job.blocker);
  field("blocked_seconds", job.blocked_for);
  field("inactive_seconds", job.inactive_for);
  field("age_seconds", job.age);
  field("steps", job.steps);
  field("paused_bytes", job.paused);
  field("asleep_seconds", job.asleep_for);
  field("pauses", job.pauses);
  field("pause_obstacle", job.pause_obstacle);
  field("clients", job.clients);
  field("devices", job.devices);
  if constexpr (Field::writes) {
    const Usage usage = job.usage();
    fields(field, usage);
  }
}

void fields(auto field, Is<QueuedSnapshot> auto& queued) {
  field("name", queued.name);
  field("user", queued.user);
  field("uid", queued.uid);
  field("pid", queued.pid);
  field("command", queued.command);
  field("origin", queued.origin);
  field("priority", queued.priority);
  field("gpus", queued.gpus);
  field("need_bytes", queued.need);
  field("queued_seconds", queued.queued_for);
  field("reason", queued.reason);
  field("blocker", queued.blocker);
}

void fields(auto field, Is<HolderSnapshot> auto& holder) {
  field("pid", holder.pid);
  field("job", holder.job);
  field("user", holder.user);
}

void fields(auto field, Is<SegmentSnapshot> auto& segment) {
  field("name", segment.name);
  field("user", segment.user);
  field("uid", segment.uid);
  field("gid", segment.gid);
  field("mode", segment.mode, Octal{});
  field("state", segment.state);
  field("placement", segment.placement);
  field("dtype", segment.dtype);
  field("shape", segment.shape);
  field("size_bytes", segment.size);
  field("max_size_bytes", segment.max_size);
  field("address", segment.address);
  field("keep_seconds", segment.keep);
  field("reloadable", segment.reloadable);
  field("clients", segment.clients);
  field("holders", segment.holders);
  field("waiters", segment.waiters);
  field("filler_pid", segment.filler_pid);
  field("pinned_bytes", segment.pinned);
  field("devices", segment.held, Pairs{"uuid", "held_bytes"});
}

void fields(auto field, Is<Snapshot> auto& pool) {
  field("version", pool.version);
  field("backend", pool.backend);
  field("metrics_address", pool.metrics_address);
  field("uptime_seconds", pool.uptime);
  field("devices", pool.devices);
  field("jobs", pool.jobs);
  field("segments", pool.segments);
  field("queue", pool.queue);
}

void fields(auto field, Is<FailureRecord> auto& failure) {
  field("time", failure.time);
  field("job", failure.job);
  field("user", failure.user);
  field("uid", failure.uid);
  field("pid", failure.pid);
  field("command", failure.command);
  field("origin", failure.origin);
  field("uuid", failure.uuid);
  field("cause", failure.cause);
  field("message", failure.message);
  field("refusals", failure.refusals);
  field("recovered", failure.recovered);
}

void fields(auto field, Is<Consumption> auto& consumption) {
  field("waited_seconds", consumption.waited);
  field("held_gib_hours", consumption.held_gib_hours);
  field("idle_gib_hours", consumption.idle_gib_hours);
}

void fields(auto field, Is<JobRecord> auto& job) {
  field("name", job.name);
  field("user", job.user);
  field("uid", job.uid);
  field("command", job.command);
  field("origin", job.origin);
  field("uuids", job.uuids);
  field("indices", job.indices);
  field("started", job.started);
  field("ended", job.ended);
  field("ending", job.ending);
  field("exit_status", job.exit_status);
  field("signal", job.signal);
  field("peak_held_bytes", job.peak_held);
  field("peak_live_bytes", job.peak_live);
  field("floor_bytes", job.floor);
  field("guarantee_bytes", job.guarantee);
  fields(field, job.consumption);
  field("pauses", job.pauses);
}

void fields(auto field, Is<UserTotals> auto& totals) {
  field("user", totals.user);
  field("uid", totals.uid);
  field("jobs", totals.jobs);
  field("failed", totals.failed);
  field("gpu_hours", totals.gpu_hours);
  fields(field, totals.consumption);
}

void fields(auto field, Is<NextTime> auto& next) {
  field("guarantee_bytes", next.guarantee);
  field("peak_bytes", next.peak);
  field("advice", next.advice);
}

void fields(auto field, Is<HistoryReport> auto& history) {
  field("jobs", history.jobs);
  field("users", history.users);
  field("next_time", history.next_time);
  field("trouble", history.trouble);
}

}  // namespace vrampool
