#include "cli/launch/keeper.hpp"

#include <sys/wait.h>

#include "base/text.hpp"
#include "cli/terminal/terminal.hpp"
#include "ipc/identity.hpp"
#include "libclient/link/greeting.hpp"

namespace vrampool::cli {
namespace {

constexpr Duration report_interval = 1min;
// There may be thousands in the queue. The next daemon waits for them for four times as long.
constexpr Duration queue_interval = 250ms;
constexpr Duration record_patience = 2s;
// The Hello is 1.
constexpr RequestId place_request{2};
constexpr RequestId end_request{3};

wire::JoinT as_launcher_of(const Program& program) {
  wire::JoinT join;
  join.launcher = true;
  join.program = program.name;
  join.command = program.command_line;
  return join;
}

}  // namespace

Keeper::Keeper(std::string socket, JobChoice job, Program program, size_t gpus)
    : path_(std::move(socket)),
      program_(std::move(program)),
      membership_(std::move(job), tell),
      seating_(gpus),
      search_(successor_patience) {}

int Keeper::rest() const {
  if (fd() >= 0) return welcomed() ? -1 : 1000;
  const auto time = std::chrono::ceil<std::chrono::milliseconds>(next_attempt_ - Clock::now());
  return static_cast<int>(std::max<int64_t>(time.count(), 0));
}

JobOptions Keeper::job_options() const {
  JobOptions options = membership_.job_options().value();
  options.fill_in(membership_.choice().options);
  return options;
}

Result<> Keeper::check_credit() const { return vrampool::check_credit(welcome_); }

Result<> Keeper::connect() {
  next_attempt_ =
      Clock::now() + (needs_seats() && welcomed() ? queue_interval : SuccessorSearch::interval);
  TRY_VALUE(socket, Socket::connect(path_));
  TRY(say_hello(socket, /*queues=*/needs_seats()));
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
    is_in_ = false;
    return recover_from(received.error());
  }
  return welcomed() ? Result<>{} : check_patience(Clock::now() - *connected_at_);
}

// Gives the failure back unless there is to be another attempt.
Result<> Keeper::recover_from(const Error& failure) {
  // Until its Hello is read it counts among the user's clients, which a large sweep can fill.
  if (std::exchange(turned_away_, false) && needs_seats()) {
    if (++times_turned_away_ * queue_interval == 10s)
      tell("Waiting to connect. " + failure.message);
    next_attempt_ = Clock::now() + queue_interval;
    return {};
  }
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
  const Message& message = received.message;
  if (message.request == end_request) {
    has_left_ = true;
    return {};
  }
  const auto* failure = message.as<wire::FailureT>();
  turned_away_ = failure != nullptr && message.request == RequestId{} &&
                 failure->status == static_cast<int>(Status::denied);
  const bool was_admitted = admitted();
  TRY(membership_.hear(received));
  is_in_ |= message.as<wire::PolicyT>() != nullptr;
  if (admitted() && !was_admitted && !reported_.empty()) {
    const std::string& mask = seating_.mask();
    tell(text("Admitted. Starting the command{}.",
              mask.empty() ? "" : text(" with {}={}", visible_devices, mask)));
  }

  if (const auto* welcome = message.as<wire::WelcomeT>()) return on_welcome(*welcome);
  if (const auto* placed = message.as<wire::PlacedT>()) {
    TRY_VALUE(sees_them, seating_.take(*placed));
    if (!sees_them) return ask_for_seats();
    if (!placed->notice.empty()) tell(placed->notice);
    return join();
  }
  if (const auto* queued = message.as<wire::QueuedT>()) {
    if (message.request != place_request || reported_.empty()) report("Queued: " + queued->reason);
  } else if (const auto* reclaim = message.as<wire::ReclaimT>()) {
    TRY(socket_.try_send(wire::ReclaimedT{.device = reclaim->device}));
  } else if (const auto* stray = message.as<wire::StrayT>()) {
    told_of_stray_ = true;
    tell(
        text("Process {} ({}) of this job has {} of GPU memory outside the pool, where the job's "
             "options do not apply. {}",
             stray->pid, printable(stray->name), Bytes{stray->bytes}, stray_advice_));
  } else if (failure != nullptr || (!welcomed() && message.request != RequestId{})) {
    // It does not answer the Hello as a daemon that serves, or gives its reason for closing the
    // connection.
    return message.expect<wire::WelcomeT>().error();
  }
  return {};
}

Result<> Keeper::on_welcome(const wire::WelcomeT& welcome) {
  served_ = true;
  welcome_ = welcome;
  TRY_VALUE(kind, parse_backend(backend()));
  seating_.on_welcome(kind, welcome.clock);
  return needs_seats() ? ask_for_seats() : join();
}

Result<> Keeper::ask_for_seats() {
  wire::JoinT job = as_launcher_of(program_);
  describe_process(job);
  membership_.choice().describe(job, std::nullopt);
  TRY_VALUE(place, seating_.ask(std::move(job)));
  place.vague_name = program_.is_vague && membership_.choice().name.empty();
  Message message{std::move(place)};
  message.request = place_request;
  return socket_.send(message, 1s);
}

Result<> Keeper::join() {
  wire::JoinT join = as_launcher_of(program_);
  join.patient = true;
  join.hears_strays = !told_of_stray_;
  TRY(seating_.declare(join, !!membership_.choice().options.guarantee));
  return socket_.send(membership_.ask_to_join(std::move(join)), 1s);
}

// A daemon that has just restarted is worth joining for this. None is waited for.
void Keeper::leave(std::optional<int> status) {
  const TimePoint deadline = Clock::now() + record_patience;
  const auto await = [&](const bool& condition) {
    while (!condition && socket_.wait_readable(std::max<Duration>(deadline - Clock::now(), 0s))) {
      if (!receive_all() || Clock::now() >= deadline) break;
    }
    return condition;
  };
  if (fd() >= 0 && !receive_all()) socket_.close();
  if (fd() < 0) {
    is_in_ = false;
    if (!connect()) return;
  }
  if (!await(is_in_)) return;
  wire::EndedT end{.is_unknown = !status};
  if (status && WIFEXITED(*status)) end.exit_status = WEXITSTATUS(*status);
  if (status && WIFSIGNALED(*status)) end.signal = WTERMSIG(*status);
  Message ended{end};
  ended.request = end_request;
  if (socket_.try_send(ended)) await(has_left_);
}

// A wait can last for days, and its figures change by the second.
void Keeper::report(const std::string& news) {
  if (news == reported_ || Clock::now() < next_report_) return;
  tell(news);
  reported_ = news;
  next_report_ = Clock::now() + report_interval;
}

}  // namespace vrampool::cli
