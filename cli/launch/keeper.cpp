#include "cli/launch/keeper.hpp"

#include "cli/terminal/terminal.hpp"
#include "device/open_backend.hpp"
#include "libclient/link/greeting.hpp"
#include "libclient/link/holdings.hpp"

namespace vrampool::cli {
namespace {

constexpr Duration report_interval = 1min;

}  // namespace

Keeper::Keeper(std::string socket, JobChoice job, std::string program)
    : path_(std::move(socket)),
      program_(std::move(program)),
      membership_(std::move(job), tell),
      search_(successor_patience) {}

JobOptions Keeper::job_options() const {
  JobOptions options = membership_.job_options().value();
  options.fill_in(membership_.choice().options);
  return options;
}

Result<> Keeper::connect() {
  next_attempt_ = Clock::now() + SuccessorSearch::interval;
  TRY_VALUE(socket, Socket::connect(path_));
  TRY(say_hello(socket));
  socket_ = std::move(socket);
  connected_at_ = Clock::now();
  return {};
}

Result<> Keeper::advance() {
  if (fd() < 0) {
    if (Clock::now() < next_attempt_) return {};
    Result<> connected = connect();
    // Before the first connection, a private daemon has yet to listen.
    if (connected || welcomed() || !connected_at_) return {};
    return recover_from(connected.error());
  }
  if (const auto received = receive_all(); !received) {
    socket_.close();
    return recover_from(received.error());
  }
  return welcomed() ? Result<>{} : check_patience(Clock::now() - *connected_at_);
}

// Gives the failure back unless there is to be another attempt.
Result<> Keeper::recover_from(const Error& failure) {
  if (!welcomed()) return search_.goes_on_after(failure, Clock::now()) ? Result<>{} : failure;
  if (was_cut_off(failure)) {
    if (!admitted() && std::exchange(served_, false)) {
      tell("The daemon went away. Waiting for it to come back.");
    }
    return {};
  }
  // One that has been queued waits for a daemon that serves, however long that takes.
  if (!admitted() && failure.status != Status::no_daemon) return failure;
  report("Cannot rejoin the pool: " + failure.message);
  next_attempt_ = Clock::now() + 1s;
  return {};
}

Result<> Keeper::receive_all() {
  for (;;) {
    TRY_VALUE(received, try_receive(socket_));
    if (!received) return {};
    TRY(handle(std::move(*received)));
  }
}

Result<> Keeper::handle(Received received) {
  const bool was_admitted = admitted();
  TRY(membership_.hear(received));
  if (admitted() && !was_admitted && !reported_.empty()) tell("Admitted. Starting the command.");

  const Message& message = received.message;
  if (const auto* welcome = message.as<wire::WelcomeT>()) return join(*welcome);
  if (const auto* queued = message.as<wire::QueuedT>()) {
    report("Queued: " + queued->reason);
  } else if (const auto* reclaim = message.as<wire::ReclaimT>()) {
    TRY(socket_.try_send(wire::ReclaimedT{.device = reclaim->device}));
  } else if (message.as<wire::FailureT>() != nullptr ||
             (!welcomed() && message.request != RequestId{})) {
    // It does not answer the Hello as a daemon that serves, or gives its reason for closing the
    // connection.
    return message.expect<wire::WelcomeT>().error();
  }
  return {};
}

Result<> Keeper::join(const wire::WelcomeT& welcome) {
  served_ = true;
  backend_ = welcome.backend;
  wire::JoinT join;
  join.program = program_;
  join.patient = true;
  join.launcher = true;
  if (membership_.choice().options.guarantee) {
    TRY(list_devices(join));
  } else if (!admitted()) {
    // A command that sees no GPU may need none.
    (void)list_devices(join);
  }
  return socket_.send(membership_.ask_to_join(std::move(join)), 1s);
}

// The command inherits CUDA_VISIBLE_DEVICES, so it will see what this process sees.
Result<> Keeper::list_devices(wire::JoinT& join) const {
  TRY_VALUE(kind, parse_backend(backend_));
  TRY_VALUE(backend, open_backend(kind));
  for (const DeviceInfo& device : backend->devices()) join.starting.push_back(device.uuid);
  // A guarantee is kept on the devices that are declared.
  if (membership_.choice().options.guarantee) Holdings{}.declare(join, backend->devices());
  return {};
}

// A wait can last for days, and its figures change by the second.
void Keeper::report(const std::string& news) {
  if (news == reported_ || Clock::now() < next_report_) return;
  tell(news);
  reported_ = news;
  next_report_ = Clock::now() + report_interval;
}

}  // namespace vrampool::cli
