#include "daemon/jobs/roster.hpp"

#include "base/text.hpp"
#include "daemon/system/processes.hpp"

namespace vrampool {
namespace {

constexpr size_t max_ended_jobs = 256;
constexpr Duration launcher_patience = 2s;

uint64_t milliseconds(Duration duration) {
  return std::chrono::ceil<std::chrono::milliseconds>(duration).count();
}

}  // namespace

Job* Roster::find_job(uid_t uid, const std::string& name) {
  const auto entry = job_names_.find({uid, name});
  return entry != job_names_.end() ? &job(entry->second) : nullptr;
}

Client* Roster::find_lease(const std::string& name) {
  for (auto& [id, client] : clients_) {
    if (client.lease && client.lease->name() == name) return &client;
  }
  return nullptr;
}

size_t Roster::clients_of(uid_t uid) const {
  size_t count = 0;
  for (const auto& [id, job] : jobs_) {
    if (job.user.uid == uid) count += ledger_.job(id).clients.size();
  }
  return count;
}

const JobOptions* Roster::last_options(uid_t uid, const std::string& name) const {
  const auto job = std::ranges::find_if(
      ended_, [&](const Job& each) { return each.user.uid == uid && each.name == name; });
  return job != ended_.end() ? &job->options : nullptr;
}

size_t Roster::heaps_of(const Job& job) const {
  size_t count = 0;
  for (const ClientId id : ledger_.job(job.id).clients) {
    if (ledger_.role(id).counter) continue;
    for (const auto& [device, there] : client(id).devices) {
      if (there.has_heap || ledger_.held(id, device) > there.orphaned) ++count;
    }
  }
  return count;
}

bool Roster::is_administrator(const Session& session) const {
  const auto group = accounts_.admin_group();
  return session.user.uid == 0 || session.user.uid == geteuid() ||
         (group && session.is_in_group(*group));
}

bool Roster::is_about_to_leave(ClientId id) {
  Client& one = client(id);
  if (!one.launcher || !one.session || !is_gone(one.pid)) return false;
  if (!one.command_gone_at) one.command_gone_at = scheduler_.now();
  return scheduler_.now() < *one.command_gone_at + launcher_patience;
}

Result<Client*> Roster::client_of(const Session& session) {
  Client* found = session.client ? &client(*session.client) : nullptr;
  if (found != nullptr && found->lease) return found;
  return error(Status::protocol, "This connection must join a job first.");
}

Result<std::pair<Client*, DeviceId>> Roster::client_on(const Session& session,
                                                       const std::string& uuid) {
  TRY_VALUE(found, client_of(session));
  const auto device = devices_.find(uuid);
  if (device && found->devices.contains(*device)) return std::pair{found, *device};
  std::string pooled;
  for (const DeviceId id : devices_.ids())
    pooled += (pooled.empty() ? "" : ",") + devices_[id].uuid;
  return error(Status::not_found,
               "The device {} is not in the pool. Choose one that is: CUDA_VISIBLE_DEVICES={}",
               quote(uuid), pooled);
}

void Roster::send(ClientId client, Message message) const {
  const auto entry = clients_.find(client);
  if (entry != clients_.end() && entry->second.session)
    entry->second.session->send(std::move(message));
}

Client& Roster::add_client(const User& user, const std::string& job_name,
                           const std::vector<std::unique_ptr<wire::DeviceBytesT>>& devices) {
  const auto [name, is_new] = job_names_.try_emplace({user.uid, job_name}, JobId{++last_id_});
  const JobId job_id = name->second;
  if (is_new) {
    const TimePoint now = scheduler_.now();
    jobs_[job_id] = {.id = job_id, .name = job_name, .user = user, .began = now, .active_at = now};
    std::erase_if(ended_, [&](const Job& each) {
      return each.user.uid == user.uid && each.name == job_name;
    });
    arbiter_.add_job(job_id, user.uid);
    update_terms(job(job_id));
  }
  const ClientId id{++last_id_};
  Client& client = clients_[id];
  client.id = id;
  client.job = job_id;
  for (size_t ordinal = 0; ordinal < std::min(devices.size(), max_devices); ++ordinal) {
    if (const auto device = devices_.find(devices[ordinal]->device)) {
      client.devices[*device].ordinal = ordinal;
    }
  }
  arbiter_.add_client(id, job_id);
  job(job_id).tally.add_client(id);
  return client;
}

void Roster::cast(const Client& client, bool counter) {
  arbiter_.set_role(client.id, {.counter = counter});
  pair_clients_of(client.job, client.pid);
}

// Of a process that has connected more than once, the oldest connection is its counter's twin. The
// pid is 0 for all that are outside the daemon's namespace.
void Roster::pair_clients_of(JobId job, pid_t pid) {
  std::optional<ClientId> counter;
  std::optional<ClientId> heap;
  for (const ClientId id : ledger_.job(job).clients) {
    if (pid == 0 || !client(id).is_in(pid)) continue;
    const Role role = ledger_.role(id);
    if (role.twin) arbiter_.set_role(id, {.counter = role.counter});
    if (role.counter) counter = id;
    if (!role.counter && !heap) heap = id;
  }
  if (!counter || !heap) return;
  arbiter_.set_role(*counter, {.counter = true, .twin = heap});
  arbiter_.set_role(*heap, {.twin = counter});
}

bool Roster::note_context(Client& client, DeviceId device) {
  ClientOnDevice& there = client.devices.at(device);
  there.has_context = true;
  if (const std::optional<ClientId> twin = ledger_.role(client.id).twin) {
    const auto& theirs = this->client(*twin).devices;
    if (theirs.contains(device) && theirs.at(device).owns_context) return false;
  }
  return !std::exchange(there.owns_context, true);
}

void Roster::seat(Job& job, const std::vector<std::unique_ptr<wire::DeviceBytesT>>& seats,
                  const std::string& outer) {
  if (!job.seats.empty() || seats.empty()) return;
  for (const auto& each : seats) {
    const auto device = devices_.find(each->device);
    if (device) job.seats[*device] = std::min(Bytes{each->bytes}, max_size);
  }
  job.outer = printable(outer, max_name_bytes);
}

void Roster::disconnect(Client& client) {
  if (client.session) std::exchange(client.session, nullptr)->client.reset();
  arbiter_.set_present(client.id, false);
  client_absent.tell(client);
}

void Roster::remove_client(ClientId id) {
  Client& client = clients_.at(id);
  Job& owner = job(client.job);
  disconnect(client);
  for (const auto& [device, there] : client.devices) sample(client, device);
  client_ends.tell(client);
  owner.tally.remove_client(id);
  arbiter_.remove_client(id);
  pair_clients_of(owner.id, client.pid);
  clients_.erase(id);

  if (ledger_.job(owner.id).clients.empty()) return end_job(owner);
  update_terms(owner);
  drop_options_of_command(owner);
}

// Once none but launchers are left.
void Roster::drop_options_of_command(Job& job) {
  const auto is_launcher = [this](ClientId id) { return client(id).launcher; };
  if (job.keys_of_command.empty() ||
      !std::ranges::all_of(ledger_.job(job.id).clients, is_launcher)) {
    return;
  }
  JobOptions kept;
  for (const auto& [key, value] : job.options.given()) {
    if (!job.keys_of_command.contains(key)) (void)kept.set(key, value);
  }
  job.options = std::move(kept);
  job.keys_of_command.clear();
  update_terms(job);
  announce_options(job.id);
}

void Roster::end_job(Job& job) {
  const JobId id = job.id;
  job_ends.tell(job);
  arbiter_.remove_job(id);
  job_names_.erase({job.user.uid, job.name});
  if (job.changed_by_set) {
    if (ended_.size() == max_ended_jobs) ended_.pop_front();
    ended_.push_back(std::move(job));
  }
  jobs_.erase(id);
  job_ended.tell(id);
}

Caps Roster::caps_of(JobId id) const {
  return policy_.caps_of(job(id).user.uid, job(id).user.name);
}

Bytes Roster::largest_guarantee(const User& user) const {
  Bytes largest;
  for (const DeviceId id : devices_.ids()) {
    const DeviceList::Entry& device = devices_[id];
    const Allowance caps =
        allowance_of({}, policy_.caps_of(user.uid, user.name, device.size), device);
    largest = std::max(largest, std::min({device.size, caps.user_limit, caps.user_guarantee}));
  }
  return largest;
}

std::set<DeviceId> Roster::devices_seen(const Job& job, const Client* joining) const {
  std::set<DeviceId> seen;
  for (const ClientId id : ledger_.job(job.id).clients) {
    const Client& member = client(id);
    if (!member.admitted && &member != joining) continue;
    for (const auto& [device, there] : member.devices) seen.insert(device);
  }
  return seen;
}

void Roster::update_terms(const Job& job) {
  Terms terms = resolve_terms(job.options, job.user, devices_seen(job), policy_, devices_);
  terms.courtesy = terms.courtesy && could_take_turns(job);
  arbiter_.set_terms(job.id, std::move(terms));
}

void Roster::update_all_terms() {
  for (auto& [id, job] : jobs_) {
    job.user = user_of(job.user.uid);
    update_terms(job);
  }
  for (const auto& [id, client] : clients_) send_policy(client);
}

void Roster::announce_options(JobId job) {
  options_changed.tell(job);
  for (const ClientId id : ledger_.job(job).clients) send_policy(client(id));
}

void Roster::send_policy(const Client& client) const {
  if (!client.session || !client.lease) return;
  wire::PolicyT policy;
  policy.wait_ms = milliseconds(ledger_.job(client.job).terms.wait);
  policy.idle_timeout_ms = milliseconds(policy_.idle_timeout);
  for (const auto& [device, there] : client.devices) {
    append(policy.ceilings, devices_[device].uuid, ledger_.ceiling(client.job, device));
  }
  policy.options = job(client.job).options.to_wire();
  client.session->send(std::move(policy));
}

std::vector<std::unique_ptr<wire::DeviceBytesT>> Roster::bounds_of(const Client& client) const {
  std::vector<std::unique_ptr<wire::DeviceBytesT>> bounds;
  for (const auto& [device, there] : client.devices) {
    const Bytes ceiling = ledger_.ceiling(client.job, device);
    if (ceiling < devices_[device].whole) append(bounds, devices_[device].uuid, ceiling);
  }
  return bounds;
}

// Ranks that gave up their turns on their own would hang in their collectives.
Result<> Roster::check_turns(JobId id, const Client* asking, DeviceId device) const {
  std::set<std::pair<ClientId, DeviceId>> users;
  if (asking != nullptr) users.emplace(asking->id, device);
  for (const ClientId member : ledger_.job(id).clients) {
    if (!client(member).session || ledger_.role(member).counter) continue;
    const auto is_its = [&](const Waiter& waiter) { return waiter.client == member; };
    for (const auto& [where, there] : client(member).devices) {
      if (ledger_.held(member, where) > there.orphaned ||
          arbiter_.turn_holders(where).contains(member) ||
          std::ranges::any_of(arbiter_.waiters(where), is_its)) {
        users.emplace(member, where);
      }
    }
  }
  if (users.size() <= 1) return {};
  return error(Status::unsupported,
               "A peak is for a job with one process on one GPU, and job {} uses more: ranks that "
               "took turns would hang in their collectives. Give it a guarantee instead of a peak.",
               quote(job(id).name));
}

const StatsSample& Roster::sample(Client& client, DeviceId device) {
  ClientOnDevice& there = client.devices.at(device);
  if (const auto fresh = client.stats ? client.stats->slot(there.ordinal).read() : std::nullopt) {
    Job& owner = job(client.job);
    const TimePoint now = scheduler_.now();
    if (fresh->allocations != there.sample.allocations) owner.active_at = stirred_at_ = now;
    // A counted program may never allocate again. A heap's process can poll while it does nothing.
    if (fresh->counting.stirrings != there.sample.counting.stirrings &&
        !ledger_.role(client.id).twin)
      owner.active_at = now;
    owner.active_at = std::max(owner.active_at, std::min(fresh->used_at, now));
    if (fresh->usage != there.sample.usage) stirred_at_ = now;
    owner.tally.on_allocations(client.id, device, fresh->allocations, now);
    there.sample = *fresh;
  }
  return there.sample;
}

}  // namespace vrampool
