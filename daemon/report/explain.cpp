#include "daemon/report/explain.hpp"

#include "base/text.hpp"
#include "metrics/phrases.hpp"

namespace vrampool {
namespace {

constexpr size_t most_holders_listed = 8;

struct Holder {
  const JobSnapshot* job;
  const JobOnDeviceSnapshot* on_device;

  Bytes charge() const {
    return std::max({on_device->usage.held, on_device->guarantee, on_device->claim});
  }
};

std::string rule(const RefusedJob& refusal, const DeviceSnapshot& device, Bytes held,
                 bool is_alone) {
  if (is_alone && (refusal.cause == Cause::deadlock || refusal.cause == Cause::timeout) &&
      held + refusal.asked > device.capacity) {
    return text("it holds {}, and its own context leaves the pool {} there", held, device.capacity);
  }
  switch (refusal.cause) {
    case Cause::oversize:
      if (!refusal.segment.empty()) return text("the whole pool has {} there", refusal.size);
      return text("it holds {}, and the whole pool has {} there", held, refusal.size);
    case Cause::limit:
      return text("it holds {}, and its limit is {}", held, refusal.allowance.limit);
    case Cause::user_cap:
      return text("its user's jobs and segments are capped at {} together",
                  refusal.allowance.user_limit);
    case Cause::deadlock:
      return "the pool is full, and every job that could make room is itself waiting";
    case Cause::driver:
      return "the driver refused: " +
             refusal.detail.substr(0, refusal.detail.find_last_not_of('.') + 1);
    case Cause::guarantee:
      return refusal.detail;
    case Cause::timeout:
      break;
  }
  if (refusal.is_counted && refusal.wait == 0s) {
    return text("{}, and a counted allocation waits only if its job has given --wait",
                refusal.guarantee_ahead.empty() ? "the pool is full" : refusal.guarantee_ahead);
  }
  if (!refusal.guarantee_ahead.empty()) {
    return text("the job's wait of {} is over, and {}", refusal.wait, refusal.guarantee_ahead);
  }
  return text(
      "the pool stayed full for the job's wait of {}{}", refusal.wait,
      refusal.spared_a_wait ? " at an earlier request, and has had no room for this since" : "");
}

std::string line_of(const Holder& holder) {
  const Usage& usage = holder.on_device->usage;
  std::string line =
      text("\n  job {} of {}: {} held ({} live, {} trapped, {} idle)", quote(holder.job->name),
           holder.job->user, usage.held, usage.live, usage.trapped() + usage.rounding, usage.idle);
  if (holder.on_device->counted) line += text(", {} of it counted", holder.on_device->counted);
  if (holder.on_device->managed)
    line += text(", and {} of managed memory", holder.on_device->managed);
  if (holder.on_device->guarantee) line += text(", guarantee {}", holder.on_device->guarantee);
  if (holder.on_device->unused_guarantee) line += " that it has never used";
  if (holder.on_device->claim) line += text(", in a turn with {}", holder.on_device->claim);
  if (holder.job->priority != 0) line += text(", priority {}", holder.job->priority);
  if (holder.job->state != JobState::running) {
    line += holder.job->state == JobState::paused ? ", paused" : ", waiting";
  }
  const auto& clients = holder.job->clients;
  const auto deaf = std::ranges::find_if(clients, &ClientSnapshot::ignores_reclaim);
  if (deaf != clients.end()) line += text("; pid {} ignores reclaim (is it stopped?)", deaf->pid);
  return line;
}

std::string segment_lines(const Snapshot& snapshot, const std::string& uuid) {
  std::multimap<Bytes, const SegmentSnapshot*, std::greater<>> largest_first;
  for (const SegmentSnapshot& segment : snapshot.segments) {
    if (segment.held.contains(uuid)) largest_first.emplace(segment.held.at(uuid), &segment);
  }
  std::string lines;
  size_t listed = 0;
  for (const auto& [held, segment] : largest_first) {
    if (listed++ == most_holders_listed) {
      return lines + text("\n  {} more segments", largest_first.size() - most_holders_listed);
    }
    lines += text("\n  segment {} of {}: {}, {}, open in {} of the clients", quote(segment->name),
                  segment->user, held, segment->is_cached() ? "cached" : segment->state.name,
                  segment->clients);
    if (!segment->holders.empty()) lines += ": " + describe(segment->holders);
  }
  return lines;
}

std::string outsider_lines(const DeviceSnapshot& device) {
  std::string lines;
  for (size_t i = 0; i < std::min(device.outsiders.size(), most_holders_listed); ++i) {
    lines += text("\n  {}: {} outside the pool", describe(device.outsiders[i]),
                  device.outsiders[i].bytes);
  }
  return lines;
}

}  // namespace

std::string explain(const RefusedJob& refusal, const Snapshot& snapshot) {
  const DeviceSnapshot& device = snapshot.devices[number(refusal.device)];
  std::vector<Holder> holders;
  Usage own;
  for (const JobSnapshot& job : snapshot.jobs) {
    for (const JobOnDeviceSnapshot& on_device : job.devices) {
      if (on_device.uuid != device.uuid || !Holder{&job, &on_device}.charge()) continue;
      holders.push_back({&job, &on_device});
      if (job.uid == refusal.uid && job.name == refusal.job) own = on_device.usage;
    }
  }
  std::stable_sort(holders.begin(), holders.end(),
                   [](const Holder& a, const Holder& b) { return a.charge() > b.charge(); });

  const bool is_alone = snapshot.jobs.size() == 1 && !device.named && !refusal.foreign;
  std::string asked = to_text(refusal.asked);
  if (refusal.cause == Cause::guarantee) asked = "a guarantee of " + asked;
  if (refusal.block && to_text(refusal.block) != asked) {
    asked += text(" (for a block of {})", refusal.block);
  }
  if (!refusal.segment.empty()) asked += text(" for segment {}", quote(refusal.segment));
  std::string message = text("Out of memory: job {} cannot get {} on {}: {}.", quote(refusal.job),
                             asked, device.label(), rule(refusal, device, own.held, is_alone));
  message += text(
      "\nThe pool's capacity is {}: {} held, {}{} reserved, {} free. {} is in use outside "
      "the pool.",
      device.capacity, device.usage.held, device.named ? text("{} named, ", device.named) : "",
      device.reserved, device.free, device.outside);
  Bytes unlisted;
  for (size_t i = 0; i < holders.size(); ++i) {
    if (i < most_holders_listed) {
      message += line_of(holders[i]);
    } else {
      unlisted += holders[i].charge();
    }
  }
  if (unlisted) {
    message += text("\n  {} more jobs: {}", holders.size() - most_holders_listed, unlisted);
  }
  message += segment_lines(snapshot, device.uuid) + outsider_lines(device);
  return message + text("\nWhat would help: {}.", advise(refusal, snapshot, own));
}

}  // namespace vrampool
