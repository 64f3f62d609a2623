#include "daemon/jobs/roster.hpp"

#include "base/text.hpp"
#include "daemon/system/log.hpp"
#include "daemon/system/state_folder.hpp"

namespace vrampool {
namespace {

constexpr size_t max_ended_jobs = 256;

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

std::optional<DeviceId> Roster::find_device(const std::string& uuid) const {
  for (uint32_t index = 0; index < devices_.size(); ++index) {
    if (devices_[index]->info().uuid == uuid) return DeviceId{index};
  }
  return std::nullopt;
}

size_t Roster::clients_of(uid_t uid) const {
  size_t count = 0;
  for (const auto& [id, job] : jobs_) {
    if (job.user.uid == uid) count += arbiter_.ledger().job(id).clients.size();
  }
  return count;
}

const JobOptions* Roster::last_options(uid_t uid, const std::string& name) const {
  const auto job = std::ranges::find_if(
      ended_, [&](const Job& each) { return each.user.uid == uid && each.name == name; });
  return job != ended_.end() ? &job->options : nullptr;
}

bool Roster::drop_options_of_command(Job& job) {
  const auto is_launcher = [this](ClientId id) { return client(id).launcher; };
  if (job.keys_of_command.empty() ||
      !std::ranges::all_of(arbiter_.ledger().job(job.id).clients, is_launcher)) {
    return false;
  }
  JobOptions kept;
  for (const auto& [key, value] : job.options.given()) {
    if (!job.keys_of_command.contains(key)) (void)kept.set(key, value);
  }
  job.options = std::move(kept);
  job.keys_of_command.clear();
  update_terms(job);
  return true;
}

bool Roster::uses_memory(const Job& job) const {
  for (const ClientId id : arbiter_.ledger().job(job.id).clients) {
    for (const auto& [device, stake] : client(id).stakes) {
      if (stake.has_context || stake.inherited) return true;
    }
  }
  return false;
}

Client& Roster::add_client(const User& user, const std::string& job_name,
                           const std::vector<std::unique_ptr<wire::DeviceBytesT>>& devices) {
  const auto [name, is_new] = job_names_.try_emplace({user.uid, job_name}, JobId{++last_id_});
  const JobId job_id = name->second;
  if (is_new) {
    const TimePoint now = Clock::now();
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
    if (const auto device = find_device(devices[ordinal]->device)) {
      client.stakes[*device].ordinal = ordinal;
    }
  }
  arbiter_.add_client(id, job_id);
  job(job_id).tally.add_client(id);
  return client;
}

void Roster::detach(Client& client) {
  if (client.session) std::exchange(client.session, nullptr)->client.reset();
  client.segments.clear();
  arbiter_.set_present(client.id, false);
  for (auto& [device, stake] : client.stakes) {
    if (!stake.chunks.empty()) devices_[number(device)]->release_all(client.id);
    stake.chunks.clear();
    set_inherited(client, device, arbiter_.ledger().held(client.id, device));
  }
}

void Roster::remove_client(ClientId id) {
  Client& client = clients_.at(id);
  Job& owner = job(client.job);
  detach(client);
  for (auto& [device, stake] : client.stakes) {
    sample(client, device);
    devices_[number(device)]->note_departure(stake.inherited, stake.has_context);
    set_inherited(client, device, 0_B);
  }
  if (client.lease) client.lease->remove();
  owner.tally.remove_client(id);
  arbiter_.remove_client(id);
  clients_.erase(id);

  if (!arbiter_.ledger().job(owner.id).clients.empty()) return update_terms(owner);
  log_info("Job {} of {} has ended.", quote(owner.name), owner.user.name);
  arbiter_.remove_job(owner.id);
  job_names_.erase({owner.user.uid, owner.name});
  Job ended = std::move(jobs_.extract(JobId{owner.id}).mapped());
  if (!ended.changed_by_set) return;
  if (ended_.size() == max_ended_jobs) ended_.pop_front();
  ended_.push_back(std::move(ended));
}

std::set<DeviceId> Roster::devices_seen(const Job& job, const Client* joining) const {
  std::set<DeviceId> seen;
  for (const ClientId id : arbiter_.ledger().job(job.id).clients) {
    const Client& member = client(id);
    if (!member.admitted && &member != joining) continue;
    for (const auto& [device, stake] : member.stakes) seen.insert(device);
  }
  return seen;
}

void Roster::update_terms(const Job& job) {
  arbiter_.set_terms(job.id,
                     resolve_terms(job.options, job.user, devices_seen(job), policy_, devices_));
}

void Roster::update_all_terms() {
  for (auto& [id, job] : jobs_) {
    job.user = user_of(job.user.uid);
    update_terms(job);
  }
}

void Roster::set_inherited(Client& client, DeviceId device, Bytes bytes) {
  devices_[number(device)]->change_inherited(
      std::exchange(client.stakes.at(device).inherited, bytes), bytes);
}

bool Roster::note_context(Client& client, DeviceId device) {
  if (std::exchange(client.stakes.at(device).has_context, true)) return false;
  devices_[number(device)]->note_context();
  return true;
}

const StatsSample& Roster::sample(Client& client, DeviceId device) {
  Stake& stake = client.stakes.at(device);
  if (const auto fresh = client.stats ? client.stats->slot(stake.ordinal).read() : std::nullopt) {
    Job& owner = job(client.job);
    const TimePoint now = Clock::now();
    if (fresh->allocations != stake.sample.allocations) owner.active_at = now;
    owner.tally.on_allocations(client.id, device, fresh->allocations, now);
    stake.sample = *fresh;
  }
  return stake.sample;
}

Result<> Roster::write_lease(const Client& client) const {
  if (!client.lease) return {};
  const Job& owner = job(client.job);
  const Pace& pace = arbiter_.pace(client.id);
  wire::LeaseT record;
  record.uid = owner.user.uid;
  record.pid = client.pid;
  record.job = owner.name;
  record.job_began = std::chrono::nanoseconds{owner.began.time_since_epoch()}.count();
  record.options = owner.options.to_wire();
  record.command = client.command;
  record.origin = client.origin;
  if (client.lease->awaits_lock()) record.awaits_lock_in = this_boot();
  record.steps = pace.steps;
  record.busy_bytes = pace.floor.count();
  record.peak_busy_bytes = pace.high.count();
  for (const auto& [device, stake] : client.stakes) {
    const std::string& uuid = devices_[number(device)]->info().uuid;
    append(record.devices, uuid, arbiter_.ledger().held(client.id, device));
    if (arbiter_.turn_holders(device).contains(client.id)) {
      const Bytes claim = arbiter_.ledger().job_on(owner.id, device).claim;
      record.turn = std::make_unique<wire::DeviceBytesT>(
          wire::DeviceBytesT{.device = uuid, .bytes = claim.count()});
    }
  }
  for (const auto& [id, hold] : client.holds) {
    record.holds.emplace_back(id, hold.segment, hold.write, hold.filling);
  }
  return client.lease->write(record);
}

void Roster::restore(std::vector<std::pair<LeaseFile, wire::LeaseT>> leases) {
  // Jobs get their ids in the order of their age.
  std::sort(leases.begin(), leases.end(),
            [](const auto& a, const auto& b) { return a.second.job_began < b.second.job_began; });
  const auto bytes = [](uint64_t count) { return std::min(Bytes{count}, max_size); };
  for (auto& [lease, record] : leases) {
    Client& client =
        add_client(user_of(record.uid), printable(record.job, max_name_bytes), record.devices);
    client.pid = record.pid;
    client.command = printable(record.command, max_command_bytes);
    client.origin = printable(record.origin, max_command_bytes);
    client.lease = std::move(lease);
    client.admitted = client.lock_seen = true;
    for (const wire::Attachment& hold : record.holds) {
      client.holds[hold.id()] = {hold.segment(), hold.write(), hold.filling()};
    }

    Job& owner = job(client.job);
    owner.began = TimePoint{std::chrono::nanoseconds{record.job_began}};
    for (const auto& option : record.options) {
      if (const auto set = owner.options.set(option->key, option->value); !set) {
        log_warning("Job {} loses an option. {}", quote(owner.name), set.error().message);
      }
    }
    update_terms(owner);
    for (const auto& holding : record.devices) {
      const auto device = find_device(holding->device);
      if (!device) continue;
      arbiter_.restore_held(client.id, *device, bytes(holding->bytes));
      arbiter_.restore_guarantee(owner.id, *device,
                                 arbiter_.ledger().allowance(owner.id, *device).guarantee);
      if (record.turn && record.turn->device == holding->device && owner.options.takes_turns()) {
        arbiter_.restore_turn(client.id, *device, bytes(record.turn->bytes), Clock::now());
      }
    }
    owner.tally.inherit_steps(client.id, record.steps);
    arbiter_.restore_pace(client.id,
                          {record.steps, bytes(record.busy_bytes), bytes(record.peak_busy_bytes)});
    detach(client);
  }
  if (!leases.empty()) log_info("Took over {} clients from the last daemon.", leases.size());
}

}  // namespace vrampool
