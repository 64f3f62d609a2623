#include "daemon/jobs/hints.hpp"

#include "daemon/system/processes.hpp"

namespace vrampool {
namespace {

// Unlike the page, that costs a system call.
constexpr Duration cpu_time_period = 10ms;

}  // namespace

void Hints::read(DeviceId device) {
  const TimePoint now = scheduler_.now();
  for (const JobId job : ledger_.device(device).holders) {
    if (ledger_.job(job).terms.named) continue;
    for (const ClientId id : ledger_.job(job).clients) {
      if (ledger_.held(id, device)) read(roster_.client(id), device, now);
    }
  }
  for (const auto& [id, since] : arbiter_.arrivals(device)) {
    Client& client = roster_.client(id);
    const bool has_chosen = !!std::ranges::max(ledger_.client(id).held);
    if (!has_chosen && client.devices.contains(device)) read(client, device, now);
  }
}

void Hints::read(Client& client, DeviceId device, TimePoint now) {
  if (ledger_.takes_turns(client.id) && now >= client.cpu_time_read_at + cpu_time_period) {
    client.cpu_time = cpu_time_of(client.pid);
    client.cpu_time_read_at = now;
  }
  const StatsSample& sample = roster_.sample(client, device);
  arbiter_.on_signs(client.id, device,
                    {sample.usage.idle, sample.allocations, sample.returns, client.cpu_time,
                     sample.handover_time, sample.growing},
                    now);
}

}  // namespace vrampool
