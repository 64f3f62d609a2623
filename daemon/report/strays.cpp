#include "daemon/report/strays.hpp"

namespace vrampool {

Strays::Strays(Scheduler& scheduler, Roster& roster, const Devices& devices)
    : scheduler_(scheduler), roster_(roster), devices_(devices) {
  roster.client_ends.add([this](const Client& client) {
    excused_until_[client.pid] = scheduler_.now() + 2 * release_lag;
  });
}

void Strays::review() {
  std::erase_if(excused_until_, [&](const auto& each) { return scheduler_.now() >= each.second; });
  std::set<pid_t> clients;
  std::map<pid_t, Client*> launchers;
  for (auto& [id, client] : roster_.clients()) {
    if (client.launcher) launchers[client.pid] = &client;
    if (!client.launcher) clients.insert(client.pid);
  }
  const auto is_launcher = [&](pid_t pid) { return launchers.contains(pid); };

  const std::set<pid_t> seen_before = std::exchange(seen_, {});
  for (const DeviceId device : devices_.list().ids()) {
    for (const Outsider& each : devices_[device].processes()) {
      const auto [pid, bytes] = each.process;
      if (!bytes || clients.contains(pid) || excused_until_.contains(pid)) continue;
      seen_.insert(pid);
      const auto launcher = std::ranges::find_if(each.lineage, is_launcher);
      if (!seen_before.contains(pid) || launcher == each.lineage.end()) continue;
      Client& client = *launchers[*launcher];
      if (!std::exchange(client.hears_strays, false)) continue;
      roster_.send(client.id, wire::StrayT{.pid = pid, .name = each.name, .bytes = bytes.count()});
    }
  }
}

}  // namespace vrampool
