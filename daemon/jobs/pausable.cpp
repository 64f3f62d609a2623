#include "daemon/jobs/pausable.hpp"

namespace vrampool {

std::vector<const Client*> gated_clients(const Job& job, const Roster& roster,
                                         const Ledger& ledger) {
  std::vector<const Client*> gated;
  for (const ClientId id : ledger.job(job.id).clients) {
    if (roster.client(id).slumber) gated.push_back(&roster.client(id));
  }
  return gated;
}

Bytes host_bytes(const Job& job, const Roster& roster, const Ledger& ledger) {
  Bytes sum;
  for (const Client* client : gated_clients(job, roster, ledger)) sum += client->slumber->host;
  return sum;
}

Result<> check_pausable(const Job& job, const Roster& roster, const Ledger& ledger) {
  if (job.options.pause.value_or(roster.policy().pause) == Pause::never) {
    return error(Status::denied,
                 "It does not allow that. Start it with `vrampool run --pause idle`.");
  }
  bool has_gate = false;
  for (const ClientId id : ledger.job(job.id).clients) {
    const Client& client = roster.client(id);
    has_gate |= client.slumber.has_value();
    if (client.slumber || ledger.role(id).counter || !std::ranges::max(ledger.client(id).held)) {
      continue;
    }
    if (!client.session || client.gated) {
      return error(Status::no_daemon, "Its process {} is not in touch. It may be stopped.",
                   client.pid);
    }
    return error(Status::unsupported,
                 "Nothing would wake its process {}, which is not on a GPU under the preload, has "
                 "an older library, or has connected twice. Start it with `vrampool run --pause "
                 "idle`.",
                 client.pid);
  }
  if (has_gate) return {};
  return error(Status::unsupported,
               "It has no memory that can move. Only that of PyTorch in the pool does, and of "
               "programs that link the library.");
}

Result<> check_paused_capacity(Bytes needed, Bytes left) {
  if (needed <= left) return {};
  return error(Status::denied,
               "It needs {} of host memory, and {} is left of the daemon's paused_capacity. Ask "
               "an administrator to raise that.",
               needed, left);
}

}  // namespace vrampool
