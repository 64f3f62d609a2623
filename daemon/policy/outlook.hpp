// The free memory that a client is told of, by which its program sizes itself.
//
// Programs read it, load something, read it again, and take the difference for their own. So a
// neighbour counts as it would with an allocator that keeps its cache, unless it is at rest.
#pragma once

#include "daemon/policy/pending_requests.hpp"
#include "daemon/policy/pulses.hpp"
#include "daemon/policy/reclaimer.hpp"

namespace vrampool::policy {

class Outlook {
 public:
  Outlook(const Ledger& ledger, const PendingRequests& requests, const Reclaimer& reclaimer)
      : ledger_(ledger), requests_(requests), reclaimer_(reclaimer) {}

  void add_job(JobId job) { jobs_[job].resize(ledger_.device_count()); }
  void remove_job(JobId job) { jobs_.erase(job); }
  // Before the ledger forgets it.
  void remove_client(ClientId client);
  void on_signs(ClientId client, DeviceId device, const Signs& signs, TimePoint now);
  // Before the ledger has it.
  void on_return(ClientId client, DeviceId device);
  // The job has given its cache back of its own accord.
  void on_trim(JobId job, DeviceId device);

  // How much more the client's job can hold, and take nothing that a neighbour will need again.
  Bytes room(ClientId client, DeviceId device, TimePoint now);

 private:
  // What a client was told that a neighbour takes.
  struct Told {
    Bytes bytes;
    TimePoint stands_until;
  };

  // A job on one device.
  struct Neighbour {
    // The most that it has held since it last trimmed.
    Bytes high;
    TimePoint rests_at;
    std::unordered_map<ClientId, Told> told;
  };

  struct Seen {
    uint64_t allocations = 0;
    Bytes idle;
  };

  Bytes need(JobId job, const Neighbour& neighbour, const Round& round) const;

  const Ledger& ledger_;
  const PendingRequests& requests_;
  const Reclaimer& reclaimer_;
  std::unordered_map<JobId, std::vector<Neighbour>> jobs_;
  std::map<std::pair<ClientId, DeviceId>, Seen> seen_;
};

}  // namespace vrampool::policy
