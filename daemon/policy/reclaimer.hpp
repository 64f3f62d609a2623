// Decides a reclaim: whose idle chunks can be had, and who is asked for how much.
//
// All of a cached segment counts as idle. It costs a new loading, so it goes only for what the idle
// chunks of processes cannot make up.
#pragma once

#include "daemon/policy/action.hpp"
#include "daemon/policy/ledger.hpp"
#include "daemon/policy/round.hpp"

namespace vrampool {

// A client that has not answered a reclaim in this time is not counted on.
constexpr Duration reclaim_patience = 2s;

namespace policy {

// Whose idle chunks would help. Outside the pool, those under a claim are as good as any.
// `unclaimed` are the other jobs', beyond their courtesy claims too.
// `processes` is `any_unguaranteed` without the cached segments, and `caches` is those alone.
enum class Donors : uint8_t {
  same_job,
  same_user,
  other_jobs,
  unclaimed,
  all,
  any_unguaranteed,
  processes,
  caches
};

class Reclaimer {
 public:
  Reclaimer(Ledger& ledger, std::vector<Action>& actions) : ledger_(ledger), actions_(actions) {}

  // Nothing is known of its idle chunks, and it has been asked for none.
  void reset_client(ClientId client);
  void remove_client(ClientId client) { clients_.erase(client); }
  void on_idle(ClientId client, DeviceId device, Bytes idle) { donor(client, device).hint = idle; }
  void on_return(ClientId client, DeviceId device, Bytes bytes);
  void on_reclaimed(ClientId client, DeviceId device, TimePoint now);

  bool ignores_reclaim(ClientId client, TimePoint now) const;
  // The most that it held when its chunks were taken for something outside the pool.
  Bytes held_before(ClientId client, DeviceId device) const {
    return donor(client, device).held_before;
  }
  // The idle chunks that a job or a client can be counted on to give, if asked.
  Bytes idle(JobId job, const Round& round) const;
  Bytes idle_beyond_promise(JobId job, const Round& round) const;
  Bytes idle(ClientId client, const Round& round) const;
  // What `job` could gain from the donors.
  Bytes reclaimable(JobId job, Donors donors, Round& round) const;

  // Asks for as much of `bytes` as is not on its way already. True if it asked a process.
  bool reclaim(JobId job, Donors donors, Bytes bytes, const Round& round);
  // The same, for the first in a round only. Nobody later in it may take what comes back.
  void reclaim_in_order(JobId job, Donors donors, Bytes bytes, Round& round);

 private:
  // A Reclaim that has no answer yet.
  struct Asking {
    TimePoint since;
    Bytes expected;
    Bytes returned;
  };

  // A client on one device.
  struct Donor {
    // What it says that it could give back.
    Bytes hint;
    std::optional<Asking> asking;
    // It gave nothing when last asked, so its hint is not believed until then.
    TimePoint doubted_until;
    Bytes held_before;

    bool ignores(TimePoint now) const { return asking && now >= asking->since + reclaim_patience; }
  };

  Donor& donor(ClientId client, DeviceId device) { return clients_.at(client)[number(device)]; }
  const Donor& donor(ClientId client, DeviceId device) const {
    return clients_.at(client)[number(device)];
  }
  Bytes to_give(JobId giver, JobId job, Donors donors, const Round& round) const;
  // Until `bytes` are on their way, if there are so many. Gives what the dropped ones hold.
  Bytes drop_caches(JobId job, Donors donors, Bytes bytes, const Round& round);
  bool is_dropped(JobId segment) const;

  Ledger& ledger_;
  std::vector<Action>& actions_;
  std::unordered_map<ClientId, std::vector<Donor>> clients_;
};

}  // namespace policy
}  // namespace vrampool
