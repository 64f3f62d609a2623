#include "daemon/jobs/leases.hpp"

#include "base/text.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {

Leases::Leases(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
               StateFolder& state)
    : scheduler_(scheduler),
      arbiter_(arbiter),
      ledger_(arbiter.ledger()),
      roster_(roster),
      state_(state) {
  dispatcher.closed.add([this](const Session& session) {
    if (!session.client) return;
    roster_.disconnect(roster_.client(*session.client));
    remove_ended_clients();
  });
  roster.client_absent.add([this](const Client& client) { absent_[client.id] = scheduler_.now(); });
  roster.client_back.add(
      [this](const Client& client, const wire::JoinT&) { absent_.erase(client.id); });
  roster.client_ends.add([this](const Client& client) {
    absent_.erase(client.id);
    if (client.lease) client.lease->remove();
  });
  roster.options_changed.add([this](JobId job) {
    for (const ClientId id : ledger_.job(job).clients) (void)write(roster_.client(id));
  });
  state.must_be_written.add([this] {
    for (const auto& [id, client] : roster_.clients()) (void)write(client);
    renew();
  });
}

Result<> Leases::restore() {
  TRY_VALUE(leases, state_.live_leases());
  // Jobs get their ids in the order of their age.
  std::sort(leases.begin(), leases.end(),
            [](const auto& a, const auto& b) { return a.second.job_began < b.second.job_began; });
  for (auto& [lease, record] : leases) take_over(std::move(lease), record);
  if (!leases.empty()) log_info("Took over {} clients from the last daemon.", leases.size());
  return {};
}

void Leases::take_over(LeaseFile lease, const wire::LeaseT& record) {
  Client& client = roster_.add_client(roster_.user_of(record.uid),
                                      printable(record.job, max_name_bytes), record.devices);
  client.pid = record.pid;
  client.launcher = record.launcher;
  roster_.cast(client, record.counter);
  client.command = printable(record.command, max_command_bytes);
  client.origin = printable(record.origin, max_command_bytes);
  client.lease = std::move(lease);
  client.admitted = client.lock_seen = true;
  for (const wire::Attachment& each : record.holds) {
    client.attachments[each.id()] = {each.segment(), each.write(), each.filling()};
  }

  Job& job = roster_.job(client.job);
  job.began = TimePoint{std::chrono::nanoseconds{record.job_began}};
  roster_.seat(job, record.seats, record.outer_job);
  for (const auto& option : record.options) {
    if (const auto set = job.options.set(option->key, option->value); !set) {
      log_warning("Job {} loses an option. {}", quote(job.name), set.error().message);
    }
  }
  roster_.update_terms(job);

  const auto bytes = [](uint64_t count) { return std::min(Bytes{count}, max_size); };
  for (const auto& held : record.devices) {
    const auto device = roster_.devices().find(held->device);
    if (!device) continue;
    arbiter_.restore_held(client.id, *device, bytes(held->bytes));
    arbiter_.restore_guarantee(job.id, *device, ledger_.allowance(job.id, *device).guarantee);
    if (record.turn && record.turn->device == held->device && job.options.takes_turns()) {
      arbiter_.restore_turn(client.id, *device, bytes(record.turn->bytes), scheduler_.now());
    }
  }
  job.tally.inherit_steps(client.id, record.steps);
  arbiter_.restore_pace(client.id, {record.steps, bytes(record.busy_bytes),
                                    bytes(record.peak_busy_bytes), record.steps});
  // They depend on where it holds memory.
  roster_.update_terms(job);
  roster_.disconnect(client);
}

Result<UniqueFd> Leases::create(Client& client) {
  TRY(state_.check());
  TRY_VALUE(lease, state_.new_lease());
  client.lease = std::move(lease);
  TRY(write(client));
  return client.lease->fd_for_client();
}

Result<> Leases::write(const Client& client) const {
  if (!client.lease) return {};
  const Job& job = roster_.job(client.job);
  const Pace& pace = arbiter_.pace(client.id);
  wire::LeaseT record;
  record.uid = job.user.uid;
  record.pid = client.pid;
  record.launcher = client.launcher;
  record.counter = ledger_.role(client.id).counter;
  record.job = job.name;
  record.job_began = std::chrono::nanoseconds{job.began.time_since_epoch()}.count();
  record.options = job.options.to_wire();
  for (const auto& [id, need] : job.seats) append(record.seats, roster_.devices()[id].uuid, need);
  record.outer_job = job.outer;
  record.command = client.command;
  record.origin = client.origin;
  if (client.lease->awaits_lock()) record.awaits_lock_in = this_boot();
  record.steps = pace.marked;
  record.busy_bytes = pace.floor.count();
  record.peak_busy_bytes = pace.high.count();
  for (const auto& [device, there] : client.devices) {
    const std::string& uuid = roster_.devices()[device].uuid;
    append(record.devices, uuid, ledger_.held(client.id, device));
    if (!job.options.takes_turns() || !arbiter_.turn_holders(device).contains(client.id)) continue;
    record.turn = std::make_unique<wire::DeviceBytesT>(
        wire::DeviceBytesT{.device = uuid, .bytes = ledger_.job_on(job.id, device).claim.count()});
  }
  for (const auto& [id, attachment] : client.attachments) {
    record.holds.emplace_back(id, attachment.segment, attachment.write, attachment.filling);
  }
  return client.lease->write(record);
}

void Leases::renew() {
  if (!state_.trouble().empty()) return;
  for (auto& [id, client] : roster_.clients()) {
    if (!client.lease || client.lease->is_in_place() || !client.lease->renew()) continue;
    (void)write(client);
    send_renewal(client);
  }
}

void Leases::send_renewal(const Client& client) {
  auto fd = client.lease->fd_for_client();
  if (!client.session || !fd) return;
  Message renewal{wire::RenewLeaseT{}};
  renewal.fds.push_back(std::move(*fd));
  client.session->send(std::move(renewal));
}

void Leases::close_orphaned_sessions() {
  std::vector<std::shared_ptr<Session>> orphaned;
  for (auto& [id, client] : roster_.clients()) {
    if (!client.session || !client.lease) continue;
    const bool locked = client.lease->is_locked();
    if (std::exchange(client.lock_seen, locked) && !locked) orphaned.push_back(client.session);
  }
  for (const auto& session : orphaned) session->close();
}

void Leases::remove_ended_clients() {
  for (auto entry = absent_.begin(); entry != absent_.end();) {
    // Removing it erases its entry.
    const Client& client = roster_.client((entry++)->first);
    if (!client.lease || !client.lease->is_locked()) roster_.remove_client(client.id);
  }
}

// A dying process closes its socket moments before it loses its lock.
TimePoint Leases::due(TimePoint now) const {
  TimePoint at = TimePoint::max();
  for (const auto& [id, since] : absent_) at = std::min(at, now + 1ms + (now - since) / 4);
  return at;
}

}  // namespace vrampool
