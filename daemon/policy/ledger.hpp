// Who holds what, and what is promised to whom. Every total is kept up to date, so that a grant
// costs the same however many clients there are.
#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/ids.hpp"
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
};

enum class Turns : uint8_t { none, declared, learned };

// A job's options, with defaults and shares resolved.
struct Terms {
  int priority = 0;
  Duration wait{};
  Turns turns = Turns::none;
  bool eager = false;
  // The account of a named segment: it holds and grows like a job, and gives nothing back.
  bool named = false;
  std::vector<Allowance> devices;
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
  Bytes guarantee;  // as far as it has been admitted
  Bytes claim;
  bool eager = false;
  RecentPeak peak;
  Activity activity;

  Bytes promised() const { return std::max(guarantee, claim); }
  Bytes charge() const { return std::max(held, promised()); }
};

struct JobAccount {
  uid_t user = 0;
  Terms terms;
  std::vector<JobOnDevice> on_devices;
  std::set<ClientId> clients;
};

struct ClientAccount {
  JobId job{};
  std::vector<Bytes> held;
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
  Bytes committed;          // what would be charged with no turn running
  Bytes unmade;             // what eager guarantees cover beyond their jobs' chunks
  std::set<JobId> holders;  // the jobs with a charge
  RecentPeak peak;
  Activity activity;

  Bytes free() const { return capacity - charged; }
};

class Ledger {
 public:
  explicit Ledger(const std::vector<Bytes>& device_sizes);

  size_t device_count() const { return devices_.size(); }
  const DeviceAccount& device(DeviceId id) const { return devices_[number(id)]; }
  const JobAccount& job(JobId id) const { return jobs_.at(id); }
  const ClientAccount& client(ClientId id) const { return clients_.at(id); }
  const JobOnDevice& job_on(JobId id, DeviceId device) const {
    return job(id).on_devices[number(device)];
  }
  const Allowance& allowance(JobId id, DeviceId device) const {
    return job(id).terms.devices[number(device)];
  }
  Bytes held(ClientId id, DeviceId device) const { return client(id).held[number(device)]; }
  UserAccount user(uid_t uid, DeviceId device) const;

  // The most that the job could ever hold.
  Bytes ceiling(JobId job, DeviceId device) const;
  // How much more its own limit, and its user's cap, let it hold.
  Bytes under_limit(JobId job, DeviceId device) const;
  Bytes under_user_cap(JobId job, DeviceId device) const;
  // What is missing for the job to be charged `charge`.
  Bytes shortfall(JobId job, DeviceId device, Bytes charge) const;

  void set_capacity(DeviceId device, Bytes size, Bytes capacity);
  void add_job(JobId id, uid_t user);
  // Lowers the job's guarantees to those of `terms`. Only raise_guarantee() raises one.
  void set_terms(JobId id, Terms terms);
  void raise_guarantee(JobId id, DeviceId device, Bytes guarantee);
  void set_claim(JobId id, DeviceId device, Bytes claim);
  // It has no client left.
  void remove_job(JobId id);
  void add_client(ClientId id, JobId job);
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

  std::vector<DeviceAccount> devices_;
  std::unordered_map<JobId, JobAccount> jobs_;
  std::unordered_map<ClientId, ClientAccount> clients_;
  std::map<std::pair<uid_t, DeviceId>, UserAccount> users_;
};

}  // namespace vrampool
