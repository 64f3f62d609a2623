#include "cli/launch/keeper.hpp"

#include <fcntl.h>

#include <cerrno>

#include "base/text.hpp"
#include "cli/terminal/terminal.hpp"
#include "device/backend.hpp"
#include "ipc/identity.hpp"
#include "ipc/lease.hpp"

namespace vrampool::cli {
namespace {

constexpr RequestId opening{1};
// A daemon that systemd starts on demand opens every GPU before it answers.
constexpr Duration welcome_patience = 60s;
constexpr Duration retry_pause = 100ms;
constexpr Duration report_pause = 1min;

Result<std::vector<std::string>> visible_devices(const std::string& backend_name) {
  TRY_VALUE(kind, parse_backend(backend_name));
  TRY_VALUE(backend, open_backend(kind));
  std::vector<std::string> uuids;
  for (const DeviceInfo& device : backend->devices()) uuids.push_back(device.uuid);
  return uuids;
}

}  // namespace

Result<> Keeper::connect() {
  next_attempt_ = Clock::now() + retry_pause;
  TRY_VALUE(socket, Socket::connect(path_));
  Message hello{wire::HelloT{.oldest_version = 1, .newest_version = wire_version}};
  hello.request = opening;
  // A daemon that refuses the connection has left its reason to be read.
  (void)socket.try_send(hello);
  socket_ = std::move(socket);
  heard_ = Clock::now();
  return {};
}

Result<> Keeper::advance() {
  if (fd() < 0) {
    if (Clock::now() < next_attempt_) return {};
    Result<> connected = connect();
    return !welcomed_ && Clock::now() >= give_up_at_ ? connected : Result<>{};
  }
  Result<> received = receive_all();
  if (received) {
    if (welcomed_ || Clock::now() < heard_ + welcome_patience) return {};
    return error(Status::no_daemon,
                 "The daemon did not answer in {}. Check it with `systemctl status vrampoold`.",
                 welcome_patience);
  }
  socket_.close();
  const bool gone = was_cut_off(received.error());
  // One that has been queued waits for a daemon that serves, however long that takes.
  const bool waits = admitted() || (welcomed_ && received.status() == Status::no_daemon);
  if (!gone && !waits) return received;
  give_up_at_ = std::min(give_up_at_, Clock::now() + welcome_patience);
  if (!gone) {
    report("Cannot rejoin the pool: " + received.error().message);
    next_attempt_ = Clock::now() + 1s;
  } else if (!admitted()) {
    if (std::exchange(served_, false)) tell("The daemon went away. Waiting for it to come back.");
  }
  return {};
}

Result<> Keeper::receive_all() {
  for (;;) {
    TRY_VALUE(message, socket_.try_receive());
    if (!message) return {};
    TRY(handle(std::move(*message)));
  }
}

Result<> Keeper::handle(Message message) {
  if (const auto* welcome = message.as<wire::WelcomeT>()) return join(*welcome);
  if (const auto* queued = message.as<wire::QueuedT>()) {
    report("Queued: " + queued->reason);
  } else if (const auto* reclaim = message.as<wire::ReclaimT>()) {
    TRY(socket_.try_send(wire::ReclaimedT{.device = reclaim->device}));
  } else if (message.as<wire::RenewLeaseT>() != nullptr && message.fds.size() == 1) {
    if (lock_lease(message.fds[0])) renewed_leases_.push_back(std::move(message.fds[0]));
  } else if (const auto* policy = message.as<wire::PolicyT>()) {
    JobOptions options;
    (void)options.set_all(policy->options);
    options.fill_in(job_.options);
    options_ = std::move(options);
  } else if (message.request == opening || message.as<wire::FailureT>() != nullptr) {
    return accept(std::move(message));
  }
  return {};
}

Result<> Keeper::join(const wire::WelcomeT& welcome) {
  welcomed_ = served_ = true;
  backend_ = welcome.backend;
  wire::JoinT join;
  job_.describe(join, options_);
  join.patient = true;
  describe_process(join);
  join.program = program_;
  join.lease = lease_name_;
  join.launcher = true;
  if (job_.options.guarantee || !admitted()) {
    // The command inherits CUDA_VISIBLE_DEVICES, so it will see what this process sees.
    const auto devices = visible_devices(welcome.backend);
    // One that sees no GPU may need none.
    if (!devices && job_.options.guarantee) return devices.error();
    if (devices) join.starting = *devices;
  }
  if (job_.options.guarantee) {
    for (const std::string& uuid : join.starting) append(join.devices, uuid, 0_B);
  }
  Message message{std::move(join)};
  message.request = opening;
  if (stats_page_) message.fds.emplace_back(fcntl(stats_page_.get(), F_DUPFD_CLOEXEC, 0));
  return socket_.send(message, 1s);
}

Result<> Keeper::accept(Message reply) {
  TRY_VALUE(joined, reply.expect<wire::JoinedT>());
  if (joined->lease == lease_name_) return {};
  if (!joined->notice.empty()) tell(joined->notice);
  if (reply.fds.empty()) return os_error(EMFILE, "Cannot receive the lease");
  TRY(lock_lease(reply.fds[0]));
  if (!admitted() && !reported_.empty()) tell("Admitted. Starting the command.");
  lease_ = std::move(reply.fds[0]);
  if (reply.fds.size() > 1) stats_page_ = std::move(reply.fds[1]);
  lease_name_ = joined->lease;
  job_.name = joined->job;
  return {};
}

// A wait can last for days, and its figures change by the second.
void Keeper::report(const std::string& news) {
  if (news == reported_ || Clock::now() < next_report_) return;
  tell(news);
  reported_ = news;
  next_report_ = Clock::now() + report_pause;
}

}  // namespace vrampool::cli
