#include "daemon/policy/ledger.hpp"

namespace vrampool {
namespace {

Bytes unmade(const JobOnDevice& on_device) {
  return on_device.eager ? on_device.guarantee - on_device.held : 0_B;
}
Bytes user_charge(const JobOnDevice& on_device) {
  return std::max(on_device.held, on_device.guarantee);
}

}  // namespace

Ledger::Ledger(const std::vector<Bytes>& device_sizes) {
  for (const Bytes size : device_sizes) devices_.push_back({.size = size, .capacity = size});
}

template <class Change>
void Ledger::update(JobId id, DeviceId device, Change change) {
  JobAccount& account = jobs_.at(id);
  JobOnDevice& on_device = account.on_devices[number(device)];
  const JobOnDevice before = on_device;
  change(on_device);

  DeviceAccount& totals = devices_[number(device)];
  totals.held = totals.held + on_device.held - before.held;
  if (account.terms.named) totals.named = totals.named + on_device.held - before.held;
  totals.charged = totals.charged + on_device.charge() - before.charge();
  totals.committed = totals.committed + user_charge(on_device) - user_charge(before);
  totals.unmade = totals.unmade + unmade(on_device) - unmade(before);
  if (on_device.charge() && !before.charge()) totals.holders.insert(id);
  if (!on_device.charge()) totals.holders.erase(id);
  totals.peak.note(totals.held - totals.named);
  on_device.peak.note(on_device.held);

  UserAccount& owner = users_[{account.user, device}];
  owner.charged = owner.charged + user_charge(on_device) - user_charge(before);
  owner.guaranteed = owner.guaranteed + on_device.guarantee - before.guarantee;
  if (!owner.charged) users_.erase({account.user, device});
}

UserAccount Ledger::user(uid_t uid, DeviceId device) const {
  const auto entry = users_.find({uid, device});
  return entry != users_.end() ? entry->second : UserAccount{};
}

Bytes Ledger::ceiling(JobId job, DeviceId device) const {
  const Allowance& allowed = allowance(job, device);
  return std::min({allowed.limit, allowed.user_limit, this->device(device).size});
}

Bytes Ledger::under_limit(JobId job, DeviceId device) const {
  return allowance(job, device).limit - job_on(job, device).held;
}

Bytes Ledger::under_user_cap(JobId job, DeviceId device) const {
  const JobOnDevice& own = job_on(job, device);
  const Bytes unused =
      allowance(job, device).user_limit - user(this->job(job).user, device).charged;
  return unused + (own.guarantee - own.held);
}

Bytes Ledger::shortfall(JobId job, DeviceId device, Bytes charge) const {
  const DeviceAccount& totals = this->device(device);
  const Bytes extra = charge - job_on(job, device).charge();
  return extra ? totals.charged + extra - totals.capacity : 0_B;
}

void Ledger::set_capacity(DeviceId device, Bytes size, Bytes capacity) {
  devices_[number(device)].size = size;
  devices_[number(device)].capacity = capacity;
}

void Ledger::add_job(JobId id, uid_t user) {
  JobAccount& account = jobs_[id];
  account.user = user;
  account.terms.devices.resize(devices_.size());
  account.on_devices.resize(devices_.size());
}

void Ledger::set_terms(JobId id, Terms terms) {
  for (const DeviceId device : device_ids(devices_.size())) {
    update(id, device, [&](JobOnDevice& on_device) {
      on_device.guarantee = std::min(on_device.guarantee, terms.devices[number(device)].guarantee);
      on_device.eager = terms.eager;
    });
  }
  jobs_.at(id).terms = std::move(terms);
}

void Ledger::raise_guarantee(JobId id, DeviceId device, Bytes guarantee) {
  update(id, device, [&](JobOnDevice& on_device) {
    on_device.guarantee = std::max(on_device.guarantee, guarantee);
  });
}

void Ledger::set_claim(JobId id, DeviceId device, Bytes claim) {
  update(id, device, [&](JobOnDevice& on_device) { on_device.claim = claim; });
}

void Ledger::remove_job(JobId id) {
  for (const DeviceId device : device_ids(devices_.size())) {
    update(id, device, [](JobOnDevice& on_device) { on_device = {}; });
  }
  jobs_.erase(id);
}

void Ledger::add_client(ClientId id, JobId job) {
  clients_[id] = {job, std::vector<Bytes>(devices_.size())};
  jobs_.at(job).clients.insert(id);
}

void Ledger::set_held(ClientId id, DeviceId device, Bytes held) {
  ClientAccount& account = clients_.at(id);
  const Bytes before = std::exchange(account.held[number(device)], held);
  update(account.job, device,
         [&](JobOnDevice& on_device) { on_device.held = on_device.held + held - before; });
}

void Ledger::remove_client(ClientId id) {
  for (const DeviceId device : device_ids(devices_.size())) set_held(id, device, 0_B);
  jobs_.at(client(id).job).clients.erase(id);
  clients_.erase(id);
}

void Ledger::rotate_peaks() {
  for (DeviceAccount& totals : devices_) totals.peak.rotate(totals.held - totals.named);
  for (auto& [id, account] : jobs_) {
    for (JobOnDevice& on_device : account.on_devices) on_device.peak.rotate(on_device.held);
  }
}

}  // namespace vrampool
