// How a connection becomes a client, comes back as one, and ends.
#include "base/text.hpp"
#include "daemon/report/privacy.hpp"
#include "daemon/server.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

uint64_t milliseconds(Duration duration) {
  return std::chrono::ceil<std::chrono::milliseconds>(duration).count();
}

}  // namespace

Result<> Server::join(const Asker& asker, const wire::JoinT& join, std::span<const UniqueFd> fds) {
  const Session& session = *asker.session;
  if (session.client) return error(Status::protocol, "This connection has joined a job already.");
  if (!join.job.empty()) TRY(check_name("job name", join.job));
  if (join.devices.size() > max_devices || join.segments.size() > max_segments_per_client) {
    return error(Status::invalid_argument,
                 "The client has {} devices and {} segments, and may have {} and {}.",
                 join.devices.size(), join.segments.size(), max_devices, max_segments_per_client);
  }
  if (!join.lease.empty()) return resume(asker, join, fds);

  if (Clock::now() < newcomers_from_) {
    loop_.post_at(newcomers_from_, [this, asker, held_back = std::make_shared<wire::JoinT>(join)] {
      if (!asker.session->is_open()) return;
      if (const auto joined = this->join(asker, *held_back, {}); !joined)
        asker.answer(joined.error());
      settle();
    });
    return {};
  }

  const User& user = session.user;
  const std::optional<RunningJob> running = running_job(user.uid, join.job);
  TRY_VALUE(entry, entry_of(join, running, roster_.last_options(user.uid, join.job)));
  const JobOptions& options = entry.options;
  TRY(check_beside_outer(user.uid, join, options));
  TRY_VALUE(client, add_client(asker, join));
  for (const auto& [key, value] : options.given()) {
    if (running && !running->options.given().contains(key))
      roster_.job(client->job).keys_of_command.insert(key);
  }
  client->notice = entry.notice;
  if (caps_of(client->job).in_doubt) {
    client->notice += text(
        "{}The name of user {} cannot be found, so the strictest caps that may be theirs apply "
        "until it is.",
        entry.notice.empty() ? "" : " ", user.uid);
  }
  client->launcher = join.launcher;
  for (const std::string& uuid : join.starting) {
    if (const auto id = roster_.find_device(uuid)) client->starting.insert(*id);
  }
  const Duration wait = options.wait.value_or(ledger().job(client->job).terms.wait);
  propose({.asker = asker,
           .job = client->job,
           .options = options,
           .joining = client->id,
           .deadline = join.patient ? TimePoint::max() : Clock::now() + wait});
  return {};
}

// With the options that it is still queued for.
std::optional<RunningJob> Server::running_job(uid_t uid, const std::string& name) {
  const Job* job = roster_.find_job(uid, name);
  if (job == nullptr) return std::nullopt;
  RunningJob running{job->options, roster_.uses_memory(*job), job->changed_by_set};
  for (const auto& [ticket, proposal] : proposals_) {
    if (proposal.job == job->id && proposal.joining) running.options.fill_in(proposal.options);
  }
  return running;
}

// The outer job lasts until the inner one ends, which would so queue for ever.
Result<> Server::check_beside_outer(uid_t uid, const wire::JoinT& join, const JobOptions& options) {
  const Job* outer = join.job != join.outer_job ? roster_.find_job(uid, join.outer_job) : nullptr;
  if (outer == nullptr || !join.launcher) return {};
  for (const auto& seen : join.devices) {
    const auto id = roster_.find_device(seen->device);
    if (!id) continue;
    const Bytes kept = ledger().job_on(outer->id, *id).guarantee;
    const Bytes room = ledger().device(*id).size;
    const Bytes asked = options.guarantee.of(room).round_down(device(*id).info().granularity);
    if (kept && asked + kept > room) {
      return error(Status::out_of_memory,
                   "A guarantee of {} can never be met inside job {}, which keeps {} of the pool's "
                   "{} on {}. Give the guarantee to only one of the two.",
                   asked, quote(outer->name), kept, room, seen->device);
    }
  }
  return {};
}

Result<Client*> Server::add_client(const Asker& asker, const wire::JoinT& join) {
  Session& session = *asker.session;
  const User& user = session.user;
  const size_t own = roster_.clients_of(user.uid);
  if (own >= max_clients_per_user || roster_.clients().size() >= max_clients) {
    return error(Status::denied,
                 "The pool has {} clients, {} of them this user's, and takes {} and {}. End some.",
                 roster_.clients().size(), own, max_clients, max_clients_per_user);
  }
  Client& client = roster_.add_client(
      user, join.job.empty() ? new_job_name(user.uid, join.program) : join.job, join.devices);
  client.pid = session.pid;
  client.command = printable(join.command, max_command_bytes);
  client.origin = printable(join.origin, max_command_bytes);
  client.session = asker.session;
  session.client = client.id;
  return &client;
}

// The numbers go on from the last daemon's. One of its clients may have a name and no locked lease
// yet, and would come back into a stranger's job, with that job's options.
std::string Server::new_job_name(uid_t uid, const std::string& program) {
  for (;;) {
    std::string name = text("{}-{}", public_name_of(program), ++last_job_number_);
    if (roster_.find_job(uid, name) != nullptr) continue;
    state_.save_job_number(last_job_number_);
    return name;
  }
}

// A client that comes back holds memory already, so it never queues.
Result<> Server::resume(const Asker& asker, const wire::JoinT& join,
                        std::span<const UniqueFd> fds) {
  Session& session = *asker.session;
  std::optional<StatsPage> stats;
  if (!fds.empty()) {
    TRY_VALUE(page, StatsPage::map(fds[0]));
    stats = std::move(page);
  }
  const auto find_own = [&]() -> Client* {
    Client* found = roster_.find_lease(join.lease);
    return found != nullptr && roster_.job(found->job).user.uid == session.user.uid ? found
                                                                                    : nullptr;
  };
  // It may have given up on a connection that this end has not seen close.
  if (const Client* earlier = find_own(); earlier != nullptr && earlier->session) {
    sessions_.close(*earlier->session);
  }

  Client* client = find_own();
  const bool known = client != nullptr;
  if (known) {
    client->session = asker.session;
    session.client = client->id;
    absent_.erase(client->id);
    arbiter_.set_present(client->id, true);
  } else {
    TRY_VALUE(added, add_client(asker, join));
    client = added;
    client->admitted = true;
    Job& job = roster_.job(client->job);
    if (const auto entry = entry_of(join, std::nullopt); entry && job.options.given().empty()) {
      job.options = entry->options;
    }
    roster_.update_terms(job);
  }
  client->launcher = join.launcher;
  client->stats = std::move(stats);
  declare(*client, join, known);
  auto welcomed = welcome(*client, asker);
  if (!welcomed) {
    absent_[client->id] = Clock::now();
    roster_.detach(*client);
  }
  return welcomed;
}

// The client knows best what it holds, since replies may have been lost. But it cannot have more
// than its lease records or, with no lease, than it could ever be granted. Whatever it does have
// beyond that is measured as memory outside the pool.
void Server::declare(Client& client, const wire::JoinT& join, bool known) {
  client.segments = {join.segments.begin(), join.segments.end()};
  named_.keep_only(client, {join.holds.begin(), join.holds.end()});
  // What is cut here does not come back, so caps that may be another's cut nothing.
  const bool in_doubt = caps_of(client.job).in_doubt;
  for (size_t ordinal = 0; ordinal < join.devices.size(); ++ordinal) {
    const auto id = roster_.find_device(join.devices[ordinal]->device);
    if (!id) continue;
    // With no record, the device was not in the last daemon's pool.
    const bool recorded = known && client.stakes.contains(*id);
    client.stakes[*id].ordinal = ordinal;
    const DeviceAccount& totals = ledger().device(*id);
    const JobOnDevice& on_device = ledger().job_on(client.job, *id);
    // The capacity may be short by this very client's memory, so the pool's size is what counts.
    // If others were granted the same bytes meanwhile, nobody grows until all fits again.
    const Bytes room =
        in_doubt ? totals.size : std::min(totals.size, ledger().under_user_cap(client.job, *id));
    const Bytes held = std::min(Bytes{join.devices[ordinal]->bytes},
                                recorded ? ledger().held(client.id, *id) : room);
    arbiter_.restore_held(client.id, *id, held);
    roster_.set_inherited(client, *id, held);
    if (held) roster_.note_context(client, *id);
    if (recorded) continue;

    const Allowance& allowance = ledger().allowance(client.job, *id);
    const UserAccount user = ledger().user(ledger().job(client.job).user, *id);
    if (allowance.guarantee <= on_device.charge() + (totals.size - totals.charged) &&
        (in_doubt || user.guaranteed + (allowance.guarantee - on_device.guarantee) <=
                         allowance.user_guarantee)) {
      arbiter_.restore_guarantee(client.job, *id, allowance.guarantee);
    }
    if (held) measure(*id);
  }
}

void Server::await_room(Client& client, const Asker& asker) {
  const Ticket ticket{++last_ticket_};
  const TimePoint now = Clock::now();
  arbiter_.on_start(
      {ticket, client.id, {client.starting.begin(), client.starting.end()}, client.launcher, now});
  // Idle chunks come back in moments, and that is no news.
  starts_.emplace(ticket, PendingStart{asker, client.id, /*told_at=*/now - 750ms});
}

void Server::begin(const PendingStart& start) {
  if (const auto welcomed = welcome(roster_.client(start.client), start.asker); !welcomed) {
    start.asker.answer(welcomed.error());
    remove_client(start.client);
  }
}

// Answers the Join, with what the client does not have yet of its lease and its stats page.
Result<> Server::welcome(Client& client, const Asker& asker) {
  const Job& job = roster_.job(client.job);
  std::vector<UniqueFd> fds;
  if (!client.lease) {
    if (!state_trouble_.empty() || !state_.is_whole()) mend_state();
    if (!state_trouble_.empty()) return error(Status::system, "{}", state_trouble_);
    TRY_VALUE(lease, state_.new_lease());
    client.lease = std::move(lease);
    TRY(roster_.write_lease(client));
    TRY_VALUE(fd, client.lease->fd_for_client());
    fds.push_back(std::move(fd));
  } else {
    // The record that it has covers all that it can have declared.
    (void)roster_.write_lease(client);
  }
  if (!client.stats) {
    TRY_VALUE(fd, StatsPage::create());
    TRY_VALUE(page, StatsPage::map(fd));
    client.stats = std::move(page);
    fds.push_back(std::move(fd));
  }
  if (!client.notice.empty()) {
    log_info("To pid {} of {}: {}", client.pid, job.user.name, client.notice);
  }
  Message joined{wire::JoinedT{
      .job = job.name, .lease = client.lease->name(), .notice = std::exchange(client.notice, {})}};
  joined.fds = std::move(fds);
  asker.answer(std::move(joined));
  send_policy(client);
  if (client.lease->awaits_lock()) send_renewal(client);
  log_info("Pid {} of {} is in job {}.", client.pid, job.user.name, quote(job.name));
  return {};
}

void Server::send_policy(const Client& client) {
  if (!client.session || !client.lease) return;
  wire::PolicyT policy;
  policy.wait_ms = milliseconds(ledger().job(client.job).terms.wait);
  policy.idle_timeout_ms = milliseconds(policy_.idle_timeout);
  for (const auto& [id, stake] : client.stakes) {
    append(policy.ceilings, device(id).info().uuid, ledger().ceiling(client.job, id));
  }
  policy.options = roster_.job(client.job).options.to_wire();
  client.session->send(std::move(policy));
}

// A client is gone when its lock is. Its socket can outlast it, in a child that it forked.
void Server::check_leases(bool all) {
  std::vector<std::shared_ptr<Session>> orphaned;
  if (all) {
    for (auto& [id, client] : roster_.clients()) {
      if (!client.session || !client.lease) continue;
      const bool locked = client.lease->is_locked();
      if (std::exchange(client.lock_seen, locked) && !locked) orphaned.push_back(client.session);
    }
  }
  for (const auto& session : orphaned) sessions_.close(*session);

  for (auto entry = absent_.begin(); entry != absent_.end();) {
    const Client& client = roster_.client(entry->first);
    if (client.lease && client.lease->is_locked()) {
      ++entry;
    } else {
      remove_client(entry->first);
      entry = absent_.erase(entry);
    }
  }
}

void Server::remove_client(ClientId id) {
  const JobId job = roster_.client(id).job;
  named_.keep_only(roster_.client(id), {});
  roster_.remove_client(id);
  if (roster_.jobs().contains(job)) {
    if (roster_.drop_options_of_command(roster_.job(job))) announce_options(job);
    return;
  }
  std::erase_if(proposals_, [&](const auto& entry) {
    if (entry.second.job != job) return false;
    entry.second.asker.answer(error(Status::not_found, "The job has ended."));
    return true;
  });
}

}  // namespace vrampool
