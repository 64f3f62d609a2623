// Who holds what, and what is promised to whom. Every total is kept up to date, so that a grant
// costs the same however many clients there are.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/ids.hpp"
#include "daemon/policy/card.hpp"
#include "metrics/snapshot.hpp"

namespace vrampool {

// What a job may have of one device.
struct Allowance {
  Bytes limit = max_size;
  Bytes guarantee;
  Bytes peak;
  // The administrator's caps on all of its user's jobs together.
  Bytes user_limit = max_size;
  Bytes user_guarantee = max_size;
  // If the guarantee is a share, the steps in which it gives way.
  Bytes granule_of_share;
};

enum class Turns : uint8_t { none, declared, learned };

// A job's options, with defaults and shares resolved.
struct Terms {
  int priority = 0;
  Duration wait{};
  // For credit. A program that does not know of the pool may ask again and again.
  Duration wait_for_credit{};
  // Those that it has asked for.
  Turns turns = Turns::none;
  // It has not, and takes turns all the same while the device is tight.
  bool courtesy = false;
  bool eager = false;
  // The account of a named segment: it holds and grows like a job, and gives back all or nothing.
  bool named = false;
  std::vector<Allowance> devices;

  bool takes_turns() const { return courtesy || turns != Turns::none; }
};

// The highest value since the last rotation but one.
class RecentPeak {
 public:
  void note(Bytes value) { current_ = std::max(current_, value); }
  void rotate(Bytes value) { previous_ = std::exchange(current_, value); }
  Bytes get() const { return std::max(current_, previous_); }

 private:
  Bytes current_;
  Bytes previous_;
};

// A job on one device.
struct JobOnDevice {
  Bytes held;
  // The part of that which counters hold, and the part of theirs that is beside a heap.
  Bytes credit;
  Bytes credit_beside_heaps;
  Bytes guarantee;  // as far as it has been admitted
  Bytes claim;
  // What it will hold once it is awake.
  Bytes waking;
  // No charge: only the jobs that take turns keep out of it.
  Bytes courtesy_claim;
  bool eager = false;
  RecentPeak peak;
  Bytes most_held;
  Activity activity;

  Bytes promised() const { return std::max({guarantee, claim, waking}); }
  Bytes charge() const { return std::max(held, promised()); }
  Bytes claimed() const { return std::max(charge(), courtesy_claim); }
  // The charge outside a turn.
  Bytes committed() const { return std::max(held, guarantee); }
  Bytes unused_guarantee() const { return guarantee.beyond(held); }
  bool has_yet_to_start() const { return guarantee && !held && activity.grants == 0; }
  bool guarantee_covers(Bytes more) const { return held + more <= guarantee; }
};

struct JobAccount {
  uid_t user = 0;
  Terms terms;
  std::vector<JobOnDevice> on_devices;
  std::set<ClientId> clients;
  // It is a named segment that may be dropped, and nobody has had it open since then.
  std::optional<TimePoint> cached_since;
  // From when its chunks begin to leave until they are all back.
  bool paused = false;
};

struct Role {
  // It holds credit instead of chunks, and takes no turns.
  bool counter = false;
  // A process with both the preload and the library is two clients. This is the other.
  std::optional<ClientId> twin;

  bool is_beside_heap() const { return counter && twin; }
  bool operator==(const Role&) const = default;
};

struct ClientAccount {
  JobId job{};
  std::vector<Bytes> held;
  // An absent client keeps its bytes, but cannot be asked for them.
  bool present = true;
  // Where it has said that it has a context.
  std::set<DeviceId> contexts;
  Role role;
};

// A user on one device. Claims are left out: they last for seconds.
struct UserAccount {
  Bytes charged;
  Bytes guaranteed;
};

struct DeviceAccount {
  Bytes size;      // the capacity when nothing outside the pool is in the way
  Bytes capacity;  // the capacity now. It can fall below what is held.
  Bytes held;
  Bytes named;  // the part of `held` that is in named segments
  Bytes charged;
  Bytes claimed;            // what would be charged if courtesy claims were
  Bytes committed;          // what would be charged with no turn running
  Bytes unmade;             // what eager guarantees cover beyond their jobs' chunks
  std::set<JobId> holders;  // the jobs with a charge
  RecentPeak peak;
  Activity activity;
  Card card;

  Bytes free() const { return capacity.beyond(charged); }
  // What could be had of the headroom.
  Bytes overdraft() const { return std::min(size, card.left).beyond(capacity); }
  // By how much the capacity will rise once the driver has freed what has been let go.
  Bytes returning() const { return std::min(card.returning, size.beyond(capacity)); }
  // How long past its deadline something waits, if that is all that it is `missing`.
  Duration grace_for_driver(Bytes missing) const {
    return missing <= returning() && !card.overdue ? driver_patience : 0s;
  }
};

// A number in the books that is not what the rest of them make it.
struct Miscount {
  const char* what;
  uint64_t found;
  uint64_t expected;
};

class Ledger {
 public:
  explicit Ledger(const std::vector<Bytes>& device_sizes);

  size_t device_count() const { return devices_.size(); }
  const std::vector<DeviceId>& devices() const { return ids_; }
  const DeviceAccount& device(DeviceId id) const { return devices_[number(id)]; }
  const JobAccount& job(JobId id) const { return jobs_.at(id); }
  const ClientAccount& client(ClientId id) const { return clients_.at(id); }
  bool has_client(ClientId id) const { return clients_.contains(id); }
  JobId job_of(ClientId id) const { return client(id).job; }
  const Terms& terms(JobId id) const { return job(id).terms; }
  const JobOnDevice& job_on(JobId id, DeviceId device) const {
    return job(id).on_devices[number(device)];
  }
  const Allowance& allowance(JobId id, DeviceId device) const {
    return job(id).terms.devices[number(device)];
  }
  Bytes held(ClientId id, DeviceId device) const { return client(id).held[number(device)]; }
  const Role& role(ClientId id) const { return client(id).role; }
  bool takes_turns(ClientId id) const {
    return terms(job_of(id)).takes_turns() && !role(id).counter && !job(job_of(id)).paused;
  }
  // How long its requests wait for memory.
  Duration wait_of(ClientId id) const {
    const Terms& own = terms(job_of(id));
    return role(id).counter ? own.wait_for_credit : own.wait;
  }
  UserAccount user(uid_t uid, DeviceId device) const;

  // The most that the job could ever hold.
  Bytes ceiling(JobId job, DeviceId device) const;
  // How much more its own limit, and its user's cap, let it hold. Credit beside a heap is
  // under no limit.
  Bytes under_limit(JobId job, DeviceId device) const;
  Bytes under_user_cap(JobId job, DeviceId device) const;
  // What is missing for the job to be charged `charge`.
  Bytes shortfall(JobId job, DeviceId device, Bytes charge) const;
  // The same, with the others' courtesy claims left whole.
  Bytes shortfall_beside_claims(JobId job, DeviceId device, Bytes charge) const;
  // What is missing for it to hold `more`, with `released` taken off the charges.
  Bytes shortfall_of_growth(JobId job, DeviceId device, Bytes more, Bytes released = {}) const;
  // What the cached segments hold there.
  Bytes cached(DeviceId device) const;
  // Counts the changes to guarantees, and the jobs that have ended.
  uint64_t generation() const { return generation_; }
  // Adds up every total afresh, in time linear in the clients, and gives the first that is wrong.
  std::optional<Miscount> audit() const;

  void set_capacity(DeviceId device, Bytes size, Bytes capacity);
  void set_card(DeviceId device, const Card& card) { devices_[number(device)].card = card; }
  void add_job(JobId id, uid_t user);
  // Lowers the job's guarantees to those of `terms`. Only raise_guarantee() raises one.
  void set_terms(JobId id, Terms terms);
  void raise_guarantee(JobId id, DeviceId device, Bytes guarantee);
  void lower_guarantee(JobId id, DeviceId device, Bytes by);
  // Of the kind that its terms say.
  void set_claim(JobId id, DeviceId device, Bytes claim);
  void set_paused(JobId id, bool paused) { jobs_.at(id).paused = paused; }
  void set_waking(JobId id, DeviceId device, Bytes waking);
  void set_cached(JobId id, std::optional<TimePoint> since) { jobs_.at(id).cached_since = since; }
  // It has no client left.
  void remove_job(JobId id);
  void add_client(ClientId id, JobId job);
  void set_present(ClientId id, bool present) { clients_.at(id).present = present; }
  void note_context(ClientId id, DeviceId device) { clients_.at(id).contexts.insert(device); }
  void set_role(ClientId id, Role role);
  void set_held(ClientId id, DeviceId device, Bytes held);
  void remove_client(ClientId id);

  // Applies `change` to the Activity of the job and to that of the device.
  template <class Change>
  void count(JobId id, DeviceId device, Change change) {
    change(jobs_.at(id).on_devices[number(device)].activity);
    change(devices_[number(device)].activity);
  }
  void rotate_peaks();

 private:
  template <class Change>
  void update(JobId id, DeviceId device, Change change);
  std::optional<Miscount> audit(DeviceId device) const;

  std::vector<DeviceId> ids_;
  std::vector<DeviceAccount> devices_;
  std::unordered_map<JobId, JobAccount> jobs_;
  std::unordered_map<ClientId, ClientAccount> clients_;
  std::map<std::pair<uid_t, DeviceId>, UserAccount> users_;
  uint64_t generation_ = 0;
};

}  // namespace vrampool
