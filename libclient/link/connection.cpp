// Requests and replies. Joining and reconnecting are in joiner.cpp.
#include "libclient/link/connection.hpp"

#include "base/scope_exit.hpp"
#include "base/thread.hpp"
#include "base/timeline.hpp"
#include "ipc/lease.hpp"
#include "libclient/link/interrupt.hpp"

namespace vrampool {
namespace {

// Longer than any driver call has been seen to take, with the daemon's retries.
constexpr Duration silence_limit = 60s;
constexpr Duration interrupt_poll = 20ms;

std::optional<Message> undo_of(const Message& request) {
  if (const auto* grow = request.as<wire::GrowT>()) {
    return wire::ReturnT{.device = grow->device, .chunks = grow->chunks};
  }
  if (const auto* open = request.as<wire::OpenSegmentT>()) {
    return wire::CloseSegmentT{.segment = open->segment};
  }
  if (const auto* open = request.as<wire::OpenNamedT>()) {
    return wire::CloseNamedT{.hold = open->hold};
  }
  if (const auto* of_owner = request.as<wire::OpenNamedOfT>()) {
    return wire::CloseNamedT{.hold = of_owner->open->hold};
  }
  return std::nullopt;
}

Bytes value_or_zero(const std::map<std::string, Bytes>& sizes, const std::string& uuid) {
  const auto entry = sizes.find(uuid);
  return entry != sizes.end() ? entry->second : 0_B;
}

}  // namespace

Connection::~Connection() {
  stop();
  replace_socket({});
}

void Connection::start(OnReclaim on_reclaim) {
  on_reclaim_ = std::move(on_reclaim);
  thread_ = start_thread("vrampool-socket", [this] { run(); });
}

void Connection::stop() {
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
    socket_.shut_down();
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

Result<> Connection::await_daemon(std::unique_lock<std::mutex>& lock) {
  if (admitted_) return {};
  const InterruptWatch interrupt;
  const TimePoint began = Clock::now();
  while (!admitted_) {
    if (interrupt.fired()) {
      return error(Status::interrupted, "Interrupted while waiting for the daemon to come back.");
    }
    const Duration limit = successor_expected_ ? std::max(wait_, successor_patience) : wait_;
    if (stopping_ || Clock::now() - began >= limit) {
      return error(Status::no_daemon,
                   "The daemon went away, and none came within the job's wait of {}. The memory "
                   "already held stays usable. {}",
                   wait_, why_disconnected_);
    }
    changed_.wait_for(lock, interrupt_poll);
  }
  return {};
}

Result<std::optional<Reply>> Connection::call(Message request) {
  std::unique_lock lock{mutex_};
  TRY(await_daemon(lock));
  request.request = RequestId{++last_request_};
  Pending& pending = pending_[request.request];
  pending.undo = undo_of(request);
  send(request);

  // Not set up for a quick grant, which nobody could interrupt.
  std::optional<InterruptWatch> interrupt;
  for (TimePoint woke = Clock::now();;) {
    changed_.wait_for(lock, interrupt_poll);
    if (pending.reply || pending.lost) break;
    // Other threads' replies wake this one too. Time spent stopped by SIGSTOP is left out.
    const TimePoint before = std::exchange(woke, Clock::now());
    pending.silence += std::min(woke - before, interrupt_poll);
    if (!interrupt && (pending.silence >= interrupt_poll || !pending.queued_for.empty())) {
      interrupt.emplace();
    }
    const bool interrupted = interrupt && interrupt->fired();
    if (interrupted || pending.silence > silence_limit) {
      pending.abandoned = true;
      send(wire::CancelT{.request = number(request.request)});
      if (interrupted) {
        return error(Status::interrupted, "Interrupted while waiting. {}", pending.queued_for);
      }
      return error(Status::no_daemon,
                   "The daemon did not answer in {}. Check it with `systemctl status vrampoold`, "
                   "and the driver with `nvidia-smi`.",
                   silence_limit);
    }
  }
  return std::move(pending_.extract(request.request).mapped().reply);
}

Result<Reply> Connection::ask(const std::function<Message()>& request) {
  for (;;) {
    TRY_VALUE(reply, call(request()));
    if (reply) return std::move(*reply);
  }
}

void Connection::post(const Message& message) {
  const std::lock_guard lock{mutex_};
  count(message, /*acquired=*/false);
  send(message);
}

void Connection::post_if_possible(const Message& message) {
  const std::unique_lock lock{mutex_};
  if (connected_) (void)socket_.try_send(message);
}

void Connection::send(const Message& message) {
  // A message that cannot be sent leaves the daemon's view wrong. Reconnecting mends it.
  if (connected_ && !socket_.send(message, 5s)) socket_.shut_down();
}

void Connection::count(const Message& undo, bool acquired) {
  if (const auto* chunks = undo.as<wire::ReturnT>()) {
    Bytes& held = held_[chunks->device];
    for (const wire::Chunk& chunk : chunks->chunks) {
      held = acquired ? held + Bytes{chunk.size()} : held - Bytes{chunk.size()};
    }
  } else if (const auto* segment = undo.as<wire::CloseSegmentT>()) {
    if (acquired) {
      segments_.insert(segment->segment);
    } else {
      segments_.erase(segment->segment);
    }
  } else if (const auto* named = undo.as<wire::CloseNamedT>()) {
    if (acquired) {
      holds_.insert(named->hold);
    } else {
      holds_.erase(named->hold);
    }
  }
}

void Connection::run() {
  for (;;) {
    if (!socket_.wait_readable(1h)) continue;
    auto received = try_receive();
    if (received) {
      if (*received) dispatch(std::move(**received));
      continue;
    }

    std::unique_lock lock{mutex_};
    Error failure = received.error();
    successor_expected_ = true;
    for (Duration pause = 5ms;; pause = std::min<Duration>(pause * 2, 250ms)) {
      connected_ = admitted_ = false;
      yield_wanted_ = false;
      why_disconnected_ = failure.message;
      std::erase_if(pending_, [](const auto& entry) { return entry.second.abandoned; });
      for (auto& [id, pending] : pending_) pending.lost = true;
      changed_.notify_all();
      if (changed_.wait_for(lock, pause, [this] { return stopping_; })) return;
      lock.unlock();
      const auto joined = reconnect();
      if (joined) break;
      failure = joined.error();
      lock.lock();
      successor_expected_ = false;
    }
  }
}

Result<std::optional<Reply>> Connection::try_receive() {
  Result<std::optional<Message>> received{std::nullopt};
  ClosedOnFork fds = ClosedOnFork::adopt([&] {
    received = socket_.try_receive();
    return received && *received ? std::move((*received)->fds) : std::vector<UniqueFd>{};
  });
  if (!received) return received.error();
  if (!*received) return std::optional<Reply>{};
  return std::optional{Reply{std::move(**received), std::move(fds)}};
}

void Connection::dispatch(Reply received) {
  const Message& message = received.message;
  if (const auto* reclaim = message.as<wire::ReclaimT>()) {
    if (on_reclaim_) on_reclaim_(reclaim->device, Bytes{reclaim->bytes});
    return;
  }
  if (const auto* recall = message.as<wire::RecallT>()) return answer(*recall);
  if (message.as<wire::RenewLeaseT>() != nullptr && received.fds.size() == 1) {
    if (lock_lease(received.fds[0])) renewed_leases_.push_back(std::move(received.fds));
    return;
  }
  std::unique_lock lock{mutex_};
  if (const auto* yield = message.as<wire::YieldT>()) {
    yield_wanted_ = yield->wanted;
  } else if (const auto* policy = message.as<wire::PolicyT>()) {
    wait_ = std::chrono::milliseconds{policy->wait_ms};
    idle_timeout_ = std::chrono::milliseconds{policy->idle_timeout_ms};
    (void)job_options_.emplace().set_all(policy->options);
    for (const auto& ceiling : policy->ceilings) ceilings_[ceiling->device] = Bytes{ceiling->bytes};
  } else if (const auto entry = pending_.find(message.request); entry != pending_.end()) {
    Pending& pending = entry->second;
    if (const auto* queued = message.as<wire::QueuedT>()) {
      pending.silence = {};
      pending.queued_for = queued->reason;
      mark_timeline(queued->reason);
      if (!queued->for_turn) pending.turn_queue.reset();
      if (queued->for_turn && !pending.turn_queue) pending.turn_queue.emplace("queue for turn");
    } else {
      settle(pending, std::move(received));
      if (pending.abandoned) pending_.erase(entry);
    }
  }
  lock.unlock();
  changed_.notify_all();
}

void Connection::answer(const wire::RecallT& recall) {
  const ClosedOnFork copies =
      ClosedOnFork::adopt([&] { return kept_fds_.copies(recall.device, recall.chunks); });
  Message reply{wire::RecalledT{.number = recall.number}};
  // They are only lent to the message.
  const ScopeExit take_back{[&] {
    for (UniqueFd& fd : reply.fds) fd.release();
  }};
  for (size_t i = 0; i < copies.size(); ++i) reply.fds.emplace_back(copies[i].get());
  post(reply);
}

void Connection::settle(Pending& pending, Reply reply) {
  const bool succeeded = reply.message.as<wire::GrantedT>() != nullptr ||
                         reply.message.as<wire::DoneT>() != nullptr ||
                         reply.message.as<wire::NamedT>() != nullptr;
  if (pending.abandoned) reply.fds = {};
  if (pending.undo && succeeded) {
    if (pending.abandoned) {
      send(*pending.undo);
    } else {
      count(*pending.undo, /*acquired=*/true);
    }
  }
  pending.reply = std::move(reply);
}

std::string Connection::lease_name() const {
  const std::lock_guard lock{mutex_};
  return lease_name_;
}

Bytes Connection::pool_size(int device) const {
  const std::lock_guard lock{mutex_};
  return value_or_zero(pool_sizes_, backend_->devices()[device].uuid);
}

void Connection::set_pool_size(int device, Bytes size) {
  const std::lock_guard lock{mutex_};
  pool_sizes_[backend_->devices()[device].uuid] = size;
}

Bytes Connection::ceiling(int device) const {
  const std::lock_guard lock{mutex_};
  return value_or_zero(ceilings_, backend_->devices()[device].uuid);
}

Duration Connection::idle_timeout() const {
  const std::lock_guard lock{mutex_};
  return idle_timeout_;
}

}  // namespace vrampool
