#include "libclient/link/channel.hpp"

#include "libclient/link/greeting.hpp"
#include "libclient/link/interrupt.hpp"

namespace vrampool {
namespace {

// Longer than any driver call has been seen to take, with the daemon's retries.
constexpr Duration silence_limit = 60s;
constexpr Duration send_patience = 5s;

}  // namespace

Channel::~Channel() { forget_on_fork(socket_.fd()); }

Result<std::optional<Received>> Channel::call(Message request, const Gain& gain) {
  return attempt(request, gain);
}

Result<Received> Channel::ask(Message request, const Gain& gain) {
  for (;;) {
    TRY_VALUE(reply, attempt(request, gain));
    if (reply) return std::move(*reply);
  }
}

Result<std::optional<Received>> Channel::attempt(Message& request, const Gain& gain) {
  const Lock lock{mutex_};
  TRY(await_daemon());
  request.request = RequestId{++last_request_};
  Call& call = calls_[request.request];
  call.gain = gain;
  send(request);
  if (const auto ended = await_reply(call); !ended) {
    call.abandoned = true;
    send(wire::CancelT{.request = number(request.request)});
    return ended.error();
  }
  return std::move(calls_.extract(request.request).mapped().reply);
}

Result<> Channel::await_daemon() {
  if (stage_ == Stage::open) return {};
  const InterruptWatch interrupt;
  const TimePoint began = Clock::now();
  while (stage_ != Stage::open) {
    if (interrupt.fired()) {
      return error(Status::interrupted, "Interrupted while waiting for the daemon to come back.");
    }
    const Duration limit = successor_expected_ ? std::max(wait_, successor_patience) : wait_;
    if (stopping_ || Clock::now() - began >= limit) {
      return error(Status::no_daemon,
                   "The daemon went away, and none came within the job's wait of {}. The memory "
                   "already held stays usable. {}",
                   wait_, why_no_daemon_);
    }
    changed_.wait_until(mutex_, Clock::now() + interrupt_poll);
  }
  return {};
}

Result<> Channel::await_reply(Call& call) {
  // Not set up for a quick grant, which nobody could interrupt.
  std::optional<InterruptWatch> interrupt;
  for (TimePoint woke = Clock::now();;) {
    changed_.wait_until(mutex_, woke + interrupt_poll);
    if (call.reply || call.lost) return {};
    // Other threads' replies wake this one too. Time spent stopped by SIGSTOP is left out.
    const TimePoint before = std::exchange(woke, Clock::now());
    call.silence += std::min(woke - before, interrupt_poll);
    if (!interrupt && (call.silence >= interrupt_poll || !call.queued_for.empty())) {
      interrupt.emplace();
    }
    if (interrupt && interrupt->fired()) {
      return error(Status::interrupted, "Interrupted while waiting. {}", call.queued_for);
    }
    if (call.silence > silence_limit) {
      return error(Status::no_daemon,
                   "The daemon did not answer in {}. Check it with `systemctl status vrampoold`, "
                   "and the driver with `nvidia-smi`.",
                   silence_limit);
    }
  }
}

void Channel::give_back(const Holdings::Item& item) {
  const Lock lock{mutex_};
  holdings_.remove(item);
  send(Holdings::message_to_give_back(item));
}

void Channel::post(const Message& message) {
  const Lock lock{mutex_};
  send(message);
}

void Channel::post_if_possible(const Message& message) {
  const Lock lock{mutex_};
  if (stage_ != Stage::no_daemon) (void)socket_.try_send(message);
}

void Channel::send(const Message& message) {
  // A message that cannot be sent leaves the daemon's view wrong. Reconnecting mends it.
  if (stage_ != Stage::no_daemon && !socket_.send(message, send_patience)) socket_.shut_down();
}

void Channel::stop() {
  const Lock lock{mutex_};
  stopping_ = true;
  socket_.shut_down();
  changed_.notify_all();
}

Result<> Channel::use(Socket socket) {
  const Lock lock{mutex_};
  if (stopping_) return error(Status::no_daemon, "The client is closing.");
  forget_on_fork(socket_.fd());
  socket_ = std::move(socket);
  close_on_fork(socket_.fd());
  stage_ = Stage::no_daemon;
  successor_expected_ = true;
  return {};
}

Result<> Channel::send_join(const std::function<Message(const Holdings&)>& join) {
  const Lock lock{mutex_};
  TRY(socket_.send(join(holdings_), send_patience));
  stage_ = Stage::joining;
  return {};
}

void Channel::set_wait(Duration wait) {
  const Lock lock{mutex_};
  wait_ = wait;
}

void Channel::open_for_calls() {
  const Lock lock{mutex_};
  stage_ = Stage::open;
  changed_.notify_all();
}

void Channel::deliver(Received received) {
  Lock lock{mutex_};
  const auto entry = calls_.find(received.message.request);
  if (entry == calls_.end()) return;
  Call& call = entry->second;
  if (const auto* queued = received.message.as<wire::QueuedT>()) {
    call.silence = {};
    call.queued_for = queued->reason;
    mark_timeline(queued->reason);
    if (!queued->for_turn) call.turn_queue.reset();
    if (queued->for_turn && !call.turn_queue) call.turn_queue.emplace("queue for turn");
  } else {
    settle(call, std::move(received));
    if (call.abandoned) calls_.erase(entry);
  }
  lock.unlock();
  changed_.notify_all();
}

// Here and not on the caller's thread, which may not wake before the next Join is sent.
void Channel::settle(Call& call, Received reply) {
  const bool gained = call.gain && Holdings::is_granted(*call.gain, reply.message);
  if (call.abandoned) {
    // First, since an open fd keeps a chunk's memory in use.
    reply.fds = {};
    if (gained) send(Holdings::message_to_give_back(*call.gain));
  } else {
    if (gained) holdings_.add(*call.gain);
    call.reply = std::move(reply);
  }
}

void Channel::lose_daemon(const Error& why, bool successor_expected) {
  const Lock lock{mutex_};
  stage_ = Stage::no_daemon;
  successor_expected_ = successor_expected;
  why_no_daemon_ = why.message;
  std::erase_if(calls_, [](const auto& entry) { return entry.second.abandoned; });
  for (auto& [id, call] : calls_) call.lost = true;
  changed_.notify_all();
}

bool Channel::rest(Duration time) {
  const TimePoint deadline = Clock::now() + time;
  const Lock lock{mutex_};
  while (!stopping_) {
    if (!changed_.wait_until(mutex_, deadline)) break;
  }
  return !stopping_;
}

}  // namespace vrampool
