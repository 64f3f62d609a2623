#include "daemon/policy/ledger.hpp"

namespace vrampool {
namespace {

Bytes unmade(const JobOnDevice& job) { return job.eager ? job.unused_guarantee() : 0_B; }

// A client's part in its job's credit.
struct Credit {
  Credit(const Role& role, Bytes held)
      : all(role.counter ? held : 0_B), beside_heap(role.is_beside_heap() ? held : 0_B) {}

  Bytes all;
  Bytes beside_heap;
};

void move_credit(JobOnDevice& job, Credit from, Credit to) {
  job.credit = job.credit + to.all - from.all;
  job.credit_beside_heaps = job.credit_beside_heaps + to.beside_heap - from.beside_heap;
}

}  // namespace

Ledger::Ledger(const std::vector<Bytes>& device_sizes) : ids_(device_ids(device_sizes.size())) {
  for (const Bytes size : device_sizes) devices_.push_back({.size = size, .capacity = size});
}

template <class Change>
void Ledger::update(JobId id, DeviceId device, Change change) {
  JobAccount& account = jobs_.at(id);
  JobOnDevice& after = account.on_devices[number(device)];
  const JobOnDevice before = after;
  change(after);

  DeviceAccount& totals = devices_[number(device)];
  totals.held = totals.held + after.held - before.held;
  if (account.terms.named) totals.named = totals.named + after.held - before.held;
  totals.charged = totals.charged + after.charge() - before.charge();
  totals.claimed = totals.claimed + after.claimed() - before.claimed();
  totals.committed = totals.committed + after.committed() - before.committed();
  totals.unmade = totals.unmade + unmade(after) - unmade(before);
  if (after.charge() && !before.charge()) totals.holders.insert(id);
  if (!after.charge()) totals.holders.erase(id);
  totals.peak.note(totals.held - totals.named);
  after.peak.note(after.held);
  after.most_held = std::max(after.most_held, after.held);
  if (after.guarantee != before.guarantee) ++generation_;

  UserAccount& owner = users_[{account.user, device}];
  owner.charged = owner.charged + after.committed() - before.committed();
  owner.guaranteed = owner.guaranteed + after.guarantee - before.guarantee;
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
  const JobOnDevice& own = job_on(job, device);
  return allowance(job, device).limit.beyond(own.held - own.credit_beside_heaps);
}

Bytes Ledger::under_user_cap(JobId job, DeviceId device) const {
  const Bytes charged = user(this->job(job).user, device).charged;
  return allowance(job, device).user_limit.beyond(charged) + job_on(job, device).unused_guarantee();
}

Bytes Ledger::shortfall(JobId job, DeviceId device, Bytes charge) const {
  const DeviceAccount& totals = this->device(device);
  const Bytes extra = charge.beyond(job_on(job, device).charge());
  return extra ? (totals.charged + extra).beyond(totals.capacity) : 0_B;
}

Bytes Ledger::shortfall_beside_claims(JobId job, DeviceId device, Bytes charge) const {
  const DeviceAccount& totals = this->device(device);
  const JobOnDevice& own = job_on(job, device);
  if (charge <= own.charge()) return 0_B;
  return (totals.claimed - own.claimed() + charge).beyond(totals.capacity);
}

Bytes Ledger::shortfall_of_growth(JobId job, DeviceId device, Bytes more, Bytes released) const {
  const DeviceAccount& totals = this->device(device);
  // Programs outside the pool can take the memory behind a promise.
  return std::max(shortfall(job, device, job_on(job, device).held + more).beyond(released),
                  (totals.held + more).beyond(totals.capacity));
}

Bytes Ledger::cached(DeviceId id) const {
  Bytes sum;
  if (!device(id).named) return sum;
  for (const JobId holder : device(id).holders) {
    if (job(holder).cached_since) sum += job_on(holder, id).held;
  }
  return sum;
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
  for (const DeviceId device : ids_) {
    update(id, device, [&](JobOnDevice& job) {
      job.guarantee = std::min(job.guarantee, terms.devices[number(device)].guarantee);
      job.eager = terms.eager;
    });
  }
  jobs_.at(id).terms = std::move(terms);
}

void Ledger::raise_guarantee(JobId id, DeviceId device, Bytes guarantee) {
  update(id, device, [&](JobOnDevice& job) { job.guarantee = std::max(job.guarantee, guarantee); });
}

void Ledger::lower_guarantee(JobId id, DeviceId device, Bytes by) {
  update(id, device, [&](JobOnDevice& job) { job.guarantee -= by; });
}

void Ledger::set_claim(JobId id, DeviceId device, Bytes claim) {
  const bool courtesy = terms(id).courtesy;
  update(id, device, [&](JobOnDevice& job) {
    job.claim = courtesy ? 0_B : claim;
    job.courtesy_claim = courtesy ? claim : 0_B;
  });
}

void Ledger::set_waking(JobId id, DeviceId device, Bytes waking) {
  update(id, device, [&](JobOnDevice& job) { job.waking = waking; });
}

void Ledger::remove_job(JobId id) {
  for (const DeviceId device : ids_) {
    update(id, device, [](JobOnDevice& job) { job = {}; });
  }
  jobs_.erase(id);
  ++generation_;
}

void Ledger::add_client(ClientId id, JobId job) {
  clients_[id] = {job, std::vector<Bytes>(devices_.size())};
  jobs_.at(job).clients.insert(id);
}

void Ledger::set_role(ClientId id, Role role) {
  ClientAccount& account = clients_.at(id);
  for (const DeviceId device : ids_) {
    const Bytes held = account.held[number(device)];
    move_credit(jobs_.at(account.job).on_devices[number(device)], {account.role, held},
                {role, held});
  }
  account.role = role;
}

void Ledger::set_held(ClientId id, DeviceId device, Bytes held) {
  ClientAccount& account = clients_.at(id);
  const Bytes before = std::exchange(account.held[number(device)], held);
  update(account.job, device, [&](JobOnDevice& job) {
    job.held = job.held + held - before;
    move_credit(job, {account.role, before}, {account.role, held});
  });
}

void Ledger::remove_client(ClientId id) {
  for (const DeviceId device : ids_) set_held(id, device, 0_B);
  jobs_.at(client(id).job).clients.erase(id);
  clients_.erase(id);
}

void Ledger::rotate_peaks() {
  for (DeviceAccount& totals : devices_) totals.peak.rotate(totals.held - totals.named);
  for (auto& [id, account] : jobs_) {
    for (JobOnDevice& job : account.on_devices) job.peak.rotate(job.held);
  }
}

std::optional<Miscount> Ledger::audit() const {
  size_t members = 0;
  for (const auto& [id, account] : jobs_) {
    for (const ClientId member : account.clients) {
      const auto entry = clients_.find(member);
      if (entry == clients_.end() || entry->second.job != id) {
        return Miscount{"a job lists a client that is not its own", number(member), number(id)};
      }
    }
    members += account.clients.size();
  }
  if (members != clients_.size()) return Miscount{"a client has no job", members, clients_.size()};
  for (const DeviceId device : ids_) {
    if (const auto miscount = audit(device)) return miscount;
  }
  return std::nullopt;
}

std::optional<Miscount> Ledger::audit(DeviceId device) const {
  std::optional<Miscount> first;
  const auto expect = [&](const char* what, uint64_t found, uint64_t expected) {
    if (!first && found != expected) first = Miscount{what, found, expected};
  };
  const auto expect_sum = [&](const char* what, Bytes total, Bytes of_parts) {
    expect(what, total.count(), of_parts.count());
  };

  const DeviceAccount& totals = this->device(device);
  DeviceAccount sums;
  size_t holders = 0;
  std::unordered_map<uid_t, UserAccount> users;
  for (const auto& [id, account] : jobs_) {
    const JobOnDevice& job = account.on_devices[number(device)];
    JobOnDevice of_clients;
    for (const ClientId member : account.clients) {
      of_clients.held += held(member, device);
      move_credit(of_clients, {{}, 0_B}, {role(member), held(member, device)});
    }
    expect_sum("a job's held bytes are not its clients'", job.held, of_clients.held);
    expect_sum("a job's credit is not its counters'", job.credit, of_clients.credit);
    expect_sum("a job's credit beside heaps is not its counters'", job.credit_beside_heaps,
               of_clients.credit_beside_heaps);
    sums.claimed += job.claimed();
    if (!job.charge()) continue;
    expect("a job with a charge is not among the holders", totals.holders.count(id), 1);
    ++holders;
    sums.held += job.held;
    if (account.terms.named) sums.named += job.held;
    sums.charged += job.charge();
    sums.committed += job.committed();
    sums.unmade += unmade(job);
    if (!job.committed()) continue;
    users[account.user].charged += job.committed();
    users[account.user].guaranteed += job.guarantee;
  }
  expect("a holder has no charge", totals.holders.size(), holders);
  expect_sum("a device's held bytes are not its jobs'", totals.held, sums.held);
  expect_sum("a device's named bytes are not its segments'", totals.named, sums.named);
  expect_sum("a device's charges are not its jobs'", totals.charged, sums.charged);
  expect_sum("a device's claims are not its jobs'", totals.claimed, sums.claimed);
  expect_sum("a device's commitments are not its jobs'", totals.committed, sums.committed);
  expect_sum("a device's unmade bytes are not its jobs'", totals.unmade, sums.unmade);

  for (const auto& [uid, of_jobs] : users) {
    const UserAccount booked = user(uid, device);
    expect_sum("a user's charges are not their jobs'", booked.charged, of_jobs.charged);
    expect_sum("a user's guarantees are not their jobs'", booked.guaranteed, of_jobs.guaranteed);
  }
  const auto is_here = [&](const auto& each) { return each.first.second == device; };
  expect("a user with no charge has an account", std::ranges::count_if(users_, is_here),
         users.size());
  return first;
}

}  // namespace vrampool
