// The clients' leases: what the next daemon must know of each client, and whether it still lives.
#pragma once

#include "daemon/jobs/roster.hpp"
#include "daemon/system/state_folder.hpp"
#include "daemon/transport/dispatcher.hpp"

namespace vrampool {

class Leases {
 public:
  Leases(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
         StateFolder& state);

  // Takes over the clients of an earlier daemon, as absent ones.
  Result<> restore();
  // Makes the client's lease, and gives the fd for it to lock.
  Result<UniqueFd> create(Client& client);
  // After a change to anything that the lease records.
  Result<> write(const Client& client) const;

  // Puts new files in the place of those that were deleted.
  void renew();
  // Only the client can lock the new file.
  static void send_renewal(const Client& client);

  // A client is gone when its lock is. Its socket can outlast it, in a child that it forked.
  void close_orphaned_sessions();
  void remove_ended_clients();
  // When that is next worth doing.
  TimePoint due(TimePoint now) const;

 private:
  void take_over(LeaseFile lease, const wire::LeaseT& record);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  Roster& roster_;
  StateFolder& state_;
  // Clients with no connection, and since when.
  std::map<ClientId, TimePoint> absent_;
};

}  // namespace vrampool
