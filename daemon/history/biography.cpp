#include "daemon/history/biography.hpp"

#include <csignal>

namespace vrampool {
namespace {

double gib_hours(Bytes size, Duration time) {
  return static_cast<double>(size.count()) / (1 << 30) * to_seconds(time) / 3600;
}

}  // namespace

bool Biography::observe(const Job& job, const Roster& roster, const Arbiter& arbiter,
                        TimePoint now) {
  const Ledger& ledger = arbiter.ledger();
  const JobAccount& account = ledger.job(job.id);
  const Duration elapsed = now - std::exchange(observed_at_, now);
  const Bytes peaks_before = record_.peak_held + record_.peak_live;
  record_.user = job.user.name;
  record_.pauses = job.slumber.figures_at(now);
  record_.uuids.clear();
  record_.indices.clear();
  record_.gpus_used = 0;
  uint64_t guaranteed = 0;
  std::set<ClientId> holders;
  for (const DeviceId device : ledger.devices()) {
    const JobOnDevice& there = account.on_devices[number(device)];
    was_refused_ |= there.activity.failures != Activity{}.failures;
    record_.consumption.waited = std::max(
        record_.consumption.waited, waited_before_ + there.activity.waited + there.activity.queued);
    record_.guarantee = std::max(record_.guarantee, there.guarantee);
    guaranteed += there.guarantee ? 1 : 0;
    if (!there.most_held && !job.seats.contains(device)) continue;
    record_.uuids.push_back(roster.devices()[device].uuid);
    record_.indices.push_back(roster.devices()[device].index);
    record_.gpus_used += there.most_held ? 1 : 0;

    Bytes live;
    Bytes floor;
    Bytes idle;
    for (const ClientId id : account.clients) {
      const auto on_device = roster.client(id).devices.find(device);
      if (on_device == roster.client(id).devices.end()) continue;
      const StatsSample& sample = on_device->second.sample;
      // A client can write anything on its page.
      const Bytes peak = std::min(sample.peak_live, there.most_held);
      if (peak && !ledger.role(id).is_beside_heap()) holders.insert(id);
      live += peak;
      floor += std::min(arbiter.pace(id).steps != 0 ? arbiter.pace(id).floor : sample.returns.floor,
                        peak ? there.most_held : 0_B);
      idle += std::min(sample.usage.idle, ledger.held(id, device));
    }
    record_.peak_held = std::max(record_.peak_held, there.most_held);
    record_.peak_live = std::max(record_.peak_live, std::min(live, there.most_held));
    record_.floor = std::max(record_.floor, std::min(floor, there.most_held));
    record_.consumption.held_gib_hours += gib_hours(there.held, elapsed);
    record_.consumption.idle_gib_hours += gib_hours(idle, elapsed);
  }
  record_.gpus_guaranteed = std::max(record_.gpus_guaranteed, guaranteed);
  record_.processes = std::max<uint64_t>(record_.processes, holders.size());
  return record_.peak_held + record_.peak_live > peaks_before;
}

void Biography::on_command_end(int exit_status, int signal) {
  if (of_command_ && of_command_->ending != Ending::succeeded) return;
  if (signal > 0 && signal < NSIG) {
    of_command_ = {Ending::killed, 128 + signal, signal};
  } else {
    of_command_ = {exit_status == 0 ? Ending::succeeded : Ending::failed, exit_status};
  }
}

void Biography::on_client_end(const Client& client) {
  if (client.launcher || client.devices.empty()) return;
  switch (client.devices.begin()->second.sample.exit) {
    case Exit::success:
      of_last_client_ = {Ending::succeeded, 0};
      return;
    case Exit::failure:
      of_last_client_ = {Ending::failed};
      return;
    case Exit::untold:
      of_last_client_ = {Ending::killed};
      return;
    default:
      of_last_client_ = {};
  }
}

JobRecord Biography::record(bool has_ended) const {
  JobRecord record = record_;
  const End end = of_command_.value_or(has_ended ? of_last_client_ : End{});
  record.ending =
      was_refused_ && end.ending != Ending::succeeded ? Ending::out_of_memory : end.ending;
  record.exit_status = end.exit_status;
  record.signal = end.signal;
  return record;
}

}  // namespace vrampool
