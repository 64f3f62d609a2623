// How a Connection joins its job, at first and after the daemon was replaced.
#include <fcntl.h>

#include <cstdio>
#include <thread>

#include "ipc/identity.hpp"
#include "ipc/lease.hpp"
#include "libclient/link/connection.hpp"
#include "libclient/link/interrupt.hpp"

namespace vrampool {

Result<wire::WelcomeT> await_welcome(const Socket& socket, bool interruptible) {
  Message hello{wire::HelloT{.oldest_version = 1, .newest_version = wire_version}};
  hello.request = RequestId{1};
  // A daemon that refuses the connection has left its reason to be read.
  const auto sent = socket.try_send(hello);
  if (!sent && !was_cut_off(sent.error())) return sent.error();
  std::optional<InterruptWatch> interrupt;
  for (Duration waited{}; !socket.wait_readable(20ms); waited += 20ms) {
    if (interruptible && !interrupt) interrupt.emplace();
    if (interrupt && interrupt->fired()) {
      return error(Status::interrupted, "Interrupted while waiting for the daemon to answer.");
    }
    if (waited >= successor_patience) {
      return error(Status::no_daemon,
                   "The daemon did not answer in {}. Check it with `systemctl status vrampoold`.",
                   successor_patience);
    }
  }
  TRY_VALUE(reply, socket.receive(0s));
  TRY(reply.expect<wire::WelcomeT>());
  return std::move(*reply.body.AsWelcome());
}

Result<std::unique_ptr<Connection>> Connection::open(const ClientOptions& options) {
  std::unique_ptr<Connection> connection{new Connection};
  connection->options_ = options;
  Result<> joined = connection->greet();
  if (joined) joined = connection->join();
  // A process may queue for hours, and daemons restart.
  while (!joined) {
    if (!was_cut_off(joined.error())) return joined.error();
    TRY(connection->greet_successor());
    joined = connection->join();
  }
  connection->connected_ = connection->admitted_ = true;
  return connection;
}

Result<> Connection::join() {
  TRY_VALUE(starting, devices_to_start_on(*backend_));
  TRY(socket_.send(join_message(std::move(starting)), 10s));
  return await_admission();
}

Result<> Connection::greet_successor() {
  const InterruptWatch interrupt;
  // This process has not joined, and so does not know the pool's `wait`.
  const TimePoint deadline = Clock::now() + options_.job.options.wait.value_or(successor_patience);
  for (;;) {
    std::this_thread::sleep_for(100ms);
    if (interrupt.fired()) {
      return error(Status::interrupted, "Interrupted while waiting for the daemon to come back.");
    }
    auto greeted = greet();
    if (greeted.status() != Status::no_daemon || Clock::now() >= deadline) return greeted;
  }
}

Result<> Connection::reconnect() {
  TRY(greet());
  {
    // Under one lock, so that no Return falls between the declaration and the first message.
    const std::lock_guard lock{mutex_};
    TRY(socket_.send(join_message({}), 5s));
    connected_ = true;
  }
  TRY(await_admission());
  const std::lock_guard lock{mutex_};
  admitted_ = true;
  changed_.notify_all();
  return {};
}

Result<> Connection::greet() {
  TRY_VALUE(socket, Socket::connect(options_.socket));
  {
    // At once, so that a fork closes it and stop() ends a wait on it.
    const std::lock_guard lock{mutex_};
    if (stopping_) return error(Status::no_daemon, "The client is closing.");
    replace_socket(std::move(socket));
    successor_expected_ = true;
  }
  TRY_VALUE(welcome, await_welcome(socket_, /*interruptible=*/job_name_.empty()));
  TRY_VALUE(kind, parse_backend(welcome.backend));
  if (!backend_) {
    TRY_VALUE(backend, open_backend(kind));
    if (backend->devices().empty() || backend->devices().size() > max_devices) {
      return error(Status::unsupported, "This process sees {} GPUs. Show it 1 to {}.",
                   backend->devices().size(), max_devices);
    }
    backend_ = std::move(backend);
  } else if (kind != backend_->kind()) {
    return error(Status::unsupported, "The new daemon uses the {} backend, and this process {}.",
                 kind, backend_->kind());
  }
  const std::lock_guard lock{mutex_};
  pool_sizes_.clear();
  for (const auto& device : welcome.devices) pool_sizes_[device->uuid] = Bytes{device->pool_bytes};
  return {};
}

Message Connection::join_message(std::vector<std::string> starting) const {
  wire::JoinT join;
  join.starting = std::move(starting);
  options_.job.describe(join, job_options_);
  if (!job_name_.empty()) join.job = job_name_;
  join.lease = lease_name_;
  join.segments = {segments_.begin(), segments_.end()};
  join.holds = {holds_.begin(), holds_.end()};
  describe_process(join);
  for (const DeviceInfo& device : backend_->devices()) {
    const auto held = held_.find(device.uuid);
    append(join.devices, device.uuid, held != held_.end() ? held->second : 0_B);
  }
  Message message{std::move(join)};
  message.request = RequestId{UINT64_MAX};
  if (stats_fd_.size() != 0)
    message.fds.emplace_back(fcntl(stats_fd_[0].get(), F_DUPFD_CLOEXEC, 0));
  return message;
}

// Reads up to Joined and the Policy that follows it.
Result<> Connection::await_admission() {
  std::optional<InterruptWatch> interrupt;
  bool joined = false;
  for (int quiet_polls = 0; quiet_polls < 3000;) {
    if (interrupt && interrupt->fired()) {
      return error(
          Status::interrupted,
          "Interrupted while waiting for the job's guarantee, or for room for its context.");
    }
    quiet_polls = socket_.wait_readable(20ms) ? 0 : quiet_polls + 1;
    TRY_VALUE(reply, try_receive());
    if (!reply) continue;
    if (reply->message.request != RequestId{UINT64_MAX} &&
        (joined || reply->message.as<wire::FailureT>() == nullptr)) {
      const bool done = joined && reply->message.as<wire::PolicyT>() != nullptr;
      dispatch(std::move(*reply));
      if (done) return {};
    } else if (reply->message.as<wire::QueuedT>() != nullptr) {
      if (!interrupt) interrupt.emplace();
    } else {
      TRY(accept_joined(std::move(*reply)));
      joined = true;
    }
  }
  return error(Status::no_daemon,
               "The daemon did not admit this process within a minute. Check it with `systemctl "
               "status vrampoold`.");
}

Result<> Connection::accept_joined(Reply reply) {
  TRY_VALUE(joined, reply.message.expect<wire::JoinedT>());
  const bool first = job_name_.empty();
  if (joined->lease == lease_name_) return {};
  if (!joined->notice.empty()) std::fprintf(stderr, "vrampool: %s\n", joined->notice.c_str());
  if (reply.fds.size() != (first ? 2 : 1)) return os_error(EMFILE, "Cannot receive the lease");
  if (first) {
    TRY_VALUE(page, StatsPage::map(reply.fds[1]));
    stats_page_ = std::move(page);
    stats_fd_ = reply.fds.take_last();
    job_name_ = joined->job;
  }
  TRY(lock_lease(reply.fds[0]));
  lease_ = std::move(reply.fds);
  const std::lock_guard lock{mutex_};
  lease_name_ = joined->lease;
  return {};
}

void Connection::replace_socket(Socket socket) {
  forget_on_fork(socket_.fd());
  socket_ = std::move(socket);
  if (socket_.fd() >= 0) close_on_fork(socket_.fd());
}

}  // namespace vrampool
