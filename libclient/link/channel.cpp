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
  return attempt(request, gain, Interrupt::ends);
}

Result<Received> Channel::ask(Message request, const Gain& gain, Interrupt interrupt) {
  for (;;) {
    TRY_VALUE(reply, attempt(request, gain, interrupt));
    if (reply) return std::move(*reply);
  }
}

Result<std::optional<Received>> Channel::attempt(Message& request, const Gain& gain,
                                                 Interrupt interrupt) {
  const Lock lock{mutex_};
  TRY(await_daemon(interrupt));
  return exchange(request, gain, silence_limit, interrupt);
}

void Channel::await_briefly(Message request, Duration patience) {
  const Lock lock{mutex_};
  if (stage_ == Stage::open) (void)exchange(request, {}, patience, Interrupt::ends);
}

Result<std::optional<Received>> Channel::exchange(Message& request, const Gain& gain,
                                                  Duration patience, Interrupt interrupt) {
  request.request = RequestId{++last_request_};
  Call& call = calls_[request.request];
  call.gain = gain;
  call.interrupt = interrupt;
  send(request);
  if (const auto ended = await_reply(call, patience); !ended) {
    call.abandoned = true;
    send(wire::CancelT{.request = number(request.request)});
    return ended.error();
  }
  return std::move(calls_.extract(request.request).mapped().reply);
}

Result<> Channel::await_daemon(Interrupt interrupt) {
  if (stage_ == Stage::open) return {};
  std::optional<InterruptWatch> watch;
  if (interrupt == Interrupt::ends) watch.emplace();
  const TimePoint began = Clock::now();
  while (stage_ != Stage::open) {
    const uint32_t rings = bell::rings();
    if (watch && watch->fired()) {
      return error(Status::interrupted, "Interrupted while waiting for the daemon to come back.");
    }
    const Duration limit = successor_expected_ ? std::max(wait_, successor_patience) : wait_;
    if (stopping_ || Clock::now() - began >= limit) {
      return error(Status::no_daemon,
                   "The daemon went away, and none came within the job's wait of {}. The memory "
                   "already held stays usable. {}",
                   wait_, why_no_daemon_);
    }
    sleep(rings, began + limit - Clock::now());
  }
  return {};
}

Result<> Channel::await_reply(Call& call, Duration patience) {
  // Not set up for a quick grant, which nobody could interrupt.
  std::optional<InterruptWatch> interrupt;
  for (;;) {
    const uint32_t rings = bell::rings();
    if (interrupt && interrupt->fired()) {
      return error(Status::interrupted, "Interrupted while waiting. {}", call.queued_for);
    }
    const TimePoint before = Clock::now();
    const bool may_watch = !interrupt && call.interrupt == Interrupt::ends;
    const Duration most = !may_watch ? longest_sleep : interrupt_poll - call.silence;
    sleep(rings, most);
    if (call.reply || call.lost) return {};
    call.silence += std::min(Clock::now() - before, most);
    if (may_watch && (call.silence >= interrupt_poll || !call.queued_for.empty()))
      interrupt.emplace();
    if (call.silence > patience) {
      return error(Status::no_daemon,
                   "The daemon did not answer in {}. Check it with `systemctl status vrampoold`, "
                   "and the driver with `nvidia-smi`.",
                   patience);
    }
  }
}

void Channel::sleep(uint32_t rings, Duration most) {
  mutex_.unlock();
  bell::sleep(rings, most);
  mutex_.lock();
}

void Channel::give_back(const Holdings::Item& item) {
  const Lock lock{mutex_};
  holdings_.remove(item);
  send(Holdings::message_to_give_back(item));
}

void Channel::note(const wire::BorrowedT& loan) {
  const Lock lock{mutex_};
  holdings_.add(loan);
  if (counts_loans_) send(wire::BorrowedT{loan});
}

void Channel::note(const wire::EndBorrowT& loan) {
  const Lock lock{mutex_};
  holdings_.remove(loan);
  if (counts_loans_) send(wire::EndBorrowT{loan});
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
  bell::ring();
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
  if (!counts_loans_) return {};
  for (const auto& [number, loan] : holdings_.loans()) send(wire::BorrowedT{loan});
  return {};
}

void Channel::set_counts_loans(bool counts) {
  const Lock lock{mutex_};
  counts_loans_ = counts;
}

void Channel::set_wait(Duration wait) {
  const Lock lock{mutex_};
  if (!wait_is_fixed_) wait_ = wait;
}

void Channel::always_wait(Duration wait) {
  const Lock lock{mutex_};
  wait_ = wait;
  wait_is_fixed_ = true;
}

void Channel::open_for_calls() {
  const Lock lock{mutex_};
  stage_ = Stage::open;
  ++joins_;
  bell::ring();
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
  bell::ring();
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
  bell::ring();
}

bool Channel::rest(Duration time) {
  const TimePoint deadline = Clock::now() + time;
  const Lock lock{mutex_};
  while (!stopping_ && Clock::now() < deadline) sleep(bell::rings(), deadline - Clock::now());
  return !stopping_;
}

}  // namespace vrampool
