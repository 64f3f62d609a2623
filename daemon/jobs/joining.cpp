#include "daemon/jobs/joining.hpp"

#include "base/text.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
Joining::Joining(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
                 Tickets& tickets, Leases& leases, Proposals& proposals, StateFolder& state,
                 BackendKind backend, RawReservation window)
    : scheduler_(scheduler),
      arbiter_(arbiter),
      ledger_(arbiter.ledger()),
      roster_(roster),
      devices_(roster.devices()),
      tickets_(tickets),
      leases_(leases),
      proposals_(proposals),
      state_(state),
      backend_(backend),
      window_(window) {
  dispatcher.add(this, &Joining::greet);
  dispatcher.add(this, &Joining::join, Cost::growing);
  dispatcher.add(this, &Joining::start);
  state.must_be_written.add([this] { state_.save_job_number(last_job_number_); });
}

Result<> Joining::greet(const Reply& reply, const wire::HelloT& hello) {
  if (hello.oldest_version > wire_version || hello.newest_version < 1) {
    return error(
        Status::unsupported,
        "The client speaks versions {} to {} of the protocol, and vrampoold {} speaks 1 to "
        "{}. Upgrade the daemon.",
        hello.oldest_version, hello.newest_version, VRAMPOOL_VERSION_TEXT, wire_version);
  }
  wire::WelcomeT welcome;
  welcome.version = std::min(hello.newest_version, wire_version);
  welcome.backend = to_text(backend_);
  welcome.window_base = window_.base;
  welcome.window_bytes = window_.size.count();
  welcome.counts_loans = welcome.gives_credit = true;
  welcome.preload = roster_.policy().preload;
  welcome.pause_idle = roster_.policy().pause == Pause::idle;
  welcome.clock = std::chrono::nanoseconds{scheduler_.now().time_since_epoch()}.count();
  for (const DeviceId id : devices_.ids()) {
    append(welcome.devices) = {.uuid = devices_[id].uuid, .pool_bytes = devices_[id].size.count()};
  }
  reply.session().greeted = true;
  reply.send(std::move(welcome));
  return {};
}

Result<> Joining::join(const Reply& reply, const wire::JoinT& join, Fds fds) {
  if (reply.session().client) {
    return error(Status::protocol, "This connection has joined a job already.");
  }
  if (!join.job.empty()) TRY(check_name("job name", join.job));
  if (join.devices.size() > max_devices || join.segments.size() > max_segments_per_client) {
    return error(Status::invalid_argument,
                 "The client has {} devices and {} segments, and may have {} and {}.",
                 join.devices.size(), join.segments.size(), max_devices, max_segments_per_client);
  }
  if (!join.lease.empty()) return resume(reply, join, fds);
  const TimePoint now = scheduler_.now();
  const Job* job = roster_.find_job(reply.session().user.uid, join.job);
  const bool is_ending =
      job != nullptr && std::ranges::any_of(ledger_.job(job->id).clients, [&](ClientId id) {
        return roster_.is_about_to_leave(id);
      });
  if (now >= newcomers_from_ && !is_ending) return admit(reply, join);

  scheduler_.post_at(std::max(newcomers_from_, now + 1ms),
                     [this, reply, later = std::make_shared<wire::JoinT>(join)] {
                       if (!reply.session().is_open()) return;
                       if (const auto joined = this->join(reply, *later, {}); !joined)
                         reply.send(joined.error());
                     });
  return {};
}

// ---- A newcomer waits for its options to be in force, and then for room for its context.

Result<> Joining::admit(const Reply& reply, const wire::JoinT& join) {
  const uid_t uid = reply.session().user.uid;
  std::optional<RunningJob> running;
  if (const Job* job = roster_.find_job(uid, join.job)) {
    if (!join.seats.empty()) return admit(reply, numbered(join));
    TRY(check_seats(*job, join));
    running = {proposals_.expected_options(*job), roster_.uses_memory(*job), job->changed_by_set};
  }
  TRY_VALUE(entry, entry_of(join, running, roster_.last_options(uid, join.job)));
  TRY(check_beside_outer(uid, join, entry.options));
  TRY_VALUE(client, add_client(reply.session(), join));
  client->hears_strays = join.hears_strays;
  client->gated = join.gated;
  if (Job& job = roster_.job(client->job); !join.seats.empty()) {
    roster_.seat(job, join.seats, join.outer_job);
    job.queued_for = job.began - to_time_point(join.since, job.began);
  }
  for (const auto& [key, value] : entry.options.given()) {
    if (running && !running->options.given().contains(key)) {
      roster_.job(client->job).keys_of_command.insert(key);
    }
  }

  Newcomer newcomer{.reply = reply, .notice = entry.notice};
  if (roster_.caps_of(client->job).in_doubt) {
    newcomer.notice += text(
        "{}The name of user {} cannot be found, so the strictest caps that may be theirs apply "
        "until it is.",
        entry.notice.empty() ? "" : " ", uid);
  }
  for (const DeviceId id : devices_.ids()) {
    if (std::ranges::count(join.starting, devices_[id].uuid) != 0) newcomer.starting.push_back(id);
  }
  const Duration wait = entry.options.wait.value_or(ledger_.job(client->job).terms.wait);
  proposals_.propose(
      {.reply = reply,
       .job = client->job,
       .options = entry.options,
       .joining = client->id,
       .deadline = join.patient ? TimePoint::max() : scheduler_.now() + wait,
       .on_accepted = [this, id = client->id, newcomer] { await_room(id, newcomer); }});
  return {};
}

// A job that was placed is a new one, so of a sweep that gives all one name the others get numbers.
wire::JoinT Joining::numbered(wire::JoinT join) {
  join.program = std::exchange(join.job, {});
  join.known_options.clear();
  return join;
}

// The command was given ordinals, which a variable or a container can make mean other GPUs.
Result<> Joining::check_seats(const Job& job, const wire::JoinT& join) const {
  if (job.seats.empty() || join.devices.empty()) return {};
  std::string stray = quote(join.devices.front()->device);
  bool is_right = false;
  for (const auto& seen : join.devices) {
    const auto id = devices_.find(seen->device);
    if (!id) continue;
    is_right = job.seats.contains(*id);
    stray = devices_[*id].label();
    if (!is_right) break;
  }
  if (is_right) return {};
  std::string given;
  std::string mask;
  for (const auto& [id, need] : job.seats) {
    given += (given.empty() ? "" : ", ") + devices_[id].label();
    mask += (mask.empty() ? "" : ",") + devices_[id].uuid;
  }
  return error(Status::invalid_argument,
               "Job {} was given {}, and this process sees {}. Leave CUDA_VISIBLE_DEVICES and "
               "CUDA_DEVICE_ORDER as `vrampool run --gpus` set them or, to join from elsewhere, "
               "set CUDA_VISIBLE_DEVICES={}",
               quote(job.name), given, stray, mask);
}

// The outer job lasts until the inner one ends, which would so queue for ever.
Result<> Joining::check_beside_outer(uid_t uid, const wire::JoinT& join,
                                     const JobOptions& options) {
  const Job* outer = join.job != join.outer_job ? roster_.find_job(uid, join.outer_job) : nullptr;
  if (outer == nullptr || !join.launcher) return {};
  for (const auto& seen : join.devices) {
    const auto id = devices_.find(seen->device);
    if (!id) continue;
    const Bytes kept = ledger_.job_on(outer->id, *id).guarantee;
    const Bytes room = devices_[*id].size;
    const Bytes asked = options.guarantee.of(room).round_down(devices_[*id].granularity);
    if (kept && asked + kept > room) {
      return error(Status::out_of_memory,
                   "A guarantee of {} can never be met inside job {}, which keeps {} of the pool's "
                   "{} on {}. Give the guarantee to only one of the two.",
                   asked, quote(outer->name), kept, room, devices_[*id].label());
    }
  }
  return {};
}

void Joining::await_room(ClientId client, const Newcomer& newcomer) {
  const auto enter = [this, client, newcomer] {
    const auto welcomed = welcome(roster_.client(client), newcomer.reply, newcomer.notice);
    if (welcomed) return;
    newcomer.reply.send(welcomed.error());
    roster_.remove_client(client);
  };
  // A counter sees each context before it is made, and asks then.
  if (ledger_.role(client).counter)
    return scheduler_.post([reply = newcomer.reply, client, enter] {
      if (reply.session().client == client) enter();
    });
  await_room(client, newcomer.starting, newcomer.reply, enter);
}

Result<> Joining::start(const Reply& reply, const wire::StartingT& starting) {
  TRY_VALUE(place, roster_.client_on(reply.session(), starting.device));
  const auto [client, device] = place;
  const auto done = [reply] { reply.send(wire::DoneT{}); };
  // Its twin was given room when it joined.
  if (ledger_.role(client->id).twin) {
    done();
  } else {
    // Its last one there has ended, if it had any. The room is kept until it tells of the new one.
    client->devices.at(device).has_context = false;
    await_room(client->id, {device}, reply, done);
  }
  return {};
}

void Joining::await_room(ClientId client, std::vector<DeviceId> devices, const Reply& reply,
                         std::function<void()> then) {
  const Ticket ticket = tickets_.next();
  const TimePoint now = scheduler_.now();
  // Idle chunks come back in moments, and that is no news.
  reply.set_reminder(now + 250ms);
  arbiter_.on_start({ticket, client, std::move(devices), roster_.client(client).launcher, now});
  tickets_.await(ticket, reply, [then = std::move(then)](const Action& /*begin*/) { then(); });
}

// ---- A client that comes back holds memory already, so it never queues.

Result<> Joining::resume(const Reply& reply, const wire::JoinT& join, Fds fds) {
  Session& session = reply.session();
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
    earlier->session->close();
  }

  Client* client = find_own();
  const bool known = client != nullptr;
  if (known) {
    client->session = session.shared_from_this();
    session.client = client->id;
    arbiter_.set_present(client->id, true);
  } else {
    TRY_VALUE(added, add_client(session, join));
    client = added;
    client->admitted = true;
    Job& job = roster_.job(client->job);
    if (const auto entry = entry_of(join, std::nullopt); entry && job.options.given().empty()) {
      job.options = entry->options;
    }
    roster_.update_terms(job);
  }
  client->launcher = join.launcher;
  client->hears_strays = join.hears_strays;
  client->gated = join.gated;
  roster_.seat(roster_.job(client->job), join.seats, join.outer_job);
  client->stats = std::move(stats);
  declare(*client, join, known);
  roster_.client_back.tell(*client, join);
  auto welcomed = welcome(*client, reply);
  if (!welcomed) roster_.disconnect(*client);
  return welcomed;
}

// The client knows best what it holds, since replies may have been lost. But it cannot have more
// than its lease records or, with no lease, than it could ever be granted. Whatever it does have
// beyond that is measured as memory outside the pool.
void Joining::declare(Client& client, const wire::JoinT& join, bool known) {
  // What is cut here does not come back, so caps that may be another's cut nothing.
  const bool in_doubt = roster_.caps_of(client.job).in_doubt;
  for (size_t ordinal = 0; ordinal < join.devices.size(); ++ordinal) {
    const auto id = devices_.find(join.devices[ordinal]->device);
    if (!id) continue;
    // With no record, the device was not in the last daemon's pool.
    const bool recorded = known && client.devices.contains(*id);
    client.devices[*id].ordinal = ordinal;
    const DeviceAccount& totals = ledger_.device(*id);
    // The capacity may be short by this very client's memory, so the pool's size is what counts.
    // If others were granted the same bytes meanwhile, nobody grows until all fits again.
    const Bytes room =
        in_doubt ? totals.size : std::min(totals.size, ledger_.under_user_cap(client.job, *id));
    const Bytes most = recorded ? ledger_.held(client.id, *id) : room;
    const Bytes held = std::min(Bytes{join.devices[ordinal]->bytes}, most);
    arbiter_.restore_held(client.id, *id, held);
    client.devices[*id].undeclared = recorded ? most - held : 0_B;
    if (recorded) continue;

    const JobOnDevice& job = ledger_.job_on(client.job, *id);
    const Allowance& allowance = ledger_.allowance(client.job, *id);
    const UserAccount user = ledger_.user(ledger_.job(client.job).user, *id);
    const Bytes rise = allowance.guarantee.beyond(job.guarantee);
    const bool fits = allowance.guarantee <= job.charge() + totals.size.beyond(totals.charged) &&
                      (in_doubt || user.guaranteed + rise <= allowance.user_guarantee);
    // If not, it is made good as there is room.
    arbiter_.restore_guarantee(client.job, *id, fits ? allowance.guarantee : 0_B);
  }
}

// ---- Both

Result<Client*> Joining::add_client(Session& session, const wire::JoinT& join) {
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
  client.launcher = join.launcher;
  roster_.cast(client, join.counter);
  client.command = printable(join.command, max_command_bytes);
  client.origin = printable(join.origin, max_command_bytes);
  client.session = session.shared_from_this();
  session.client = client.id;
  return &client;
}

// The numbers go on from the last daemon's. One of its clients may have a name and no locked lease
// yet, and would come back into a stranger's job, with that job's options.
std::string Joining::new_job_name(uid_t uid, const std::string& program) {
  for (;;) {
    std::string name = text("{}-{}", public_name_of(program), ++last_job_number_);
    if (roster_.find_job(uid, name) != nullptr) continue;
    state_.save_job_number(last_job_number_);
    return name;
  }
}

// Answers the Join, with what the client does not have yet of its lease and its stats page.
Result<> Joining::welcome(Client& client, const Reply& reply, const std::string& notice) {
  const Job& job = roster_.job(client.job);
  std::vector<UniqueFd> fds;
  if (!client.lease) {
    TRY_VALUE(fd, leases_.create(client));
    fds.push_back(std::move(fd));
  } else {
    // The record that it has covers all that it can have declared.
    (void)leases_.write(client);
  }
  if (!client.stats) {
    TRY_VALUE(fd, StatsPage::create());
    TRY_VALUE(page, StatsPage::map(fd));
    client.stats = std::move(page);
    fds.push_back(std::move(fd));
  }
  if (!notice.empty()) log_info("To pid {} of {}: {}", client.pid, job.user.name, notice);
  wire::JoinedT answer;
  answer.job = job.name;
  answer.lease = client.lease->name();
  answer.notice = notice;
  answer.bounds = roster_.bounds_of(client);
  Message joined{std::move(answer)};
  joined.fds = std::move(fds);
  reply.send(std::move(joined));
  roster_.send_policy(client);
  if (client.lease->awaits_lock()) Leases::send_renewal(client);
  log_info("Pid {} of {} is in job {}.", client.pid, job.user.name, quote(job.name));
  roster_.client_welcomed.tell(client);
  return {};
}

}  // namespace vrampool
