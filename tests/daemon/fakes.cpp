#include "tests/daemon/fakes.hpp"

#include <sys/mman.h>

#include <stdexcept>

namespace vrampool::test {

void ManualScheduler::post(Callback callback) {
  const std::lock_guard lock{mutex_};
  posted_.push_back(std::move(callback));
  wake_.notify_one();
}

void ManualScheduler::post_at(TimePoint at, Callback callback) {
  timers_.emplace(at, std::move(callback));
}

void ManualScheduler::run_one() {
  std::unique_lock lock{mutex_};
  if (!wake_.wait_for(lock, 60s, [this] { return !posted_.empty(); })) {
    throw std::runtime_error("No worker has anything more to say.");
  }
  const Callback callback = std::move(posted_.front());
  posted_.pop_front();
  lock.unlock();
  callback();
}

void ManualScheduler::advance(Duration duration) {
  now_ += duration;
  while (!timers_.empty() && timers_.begin()->first <= now_) {
    timers_.extract(timers_.begin()).mapped()();
  }
}

FakeSession::FakeSession(Dispatcher& dispatcher, uid_t uid) : dispatcher_(dispatcher) {
  user = {uid, std::to_string(uid)};
  gid = uid;
  greeted = true;
}

void FakeSession::send(Message message) {
  if (open_) received_.push_back(std::move(message));
}

void FakeSession::close() {
  const auto self = shared_from_this();
  if (std::exchange(open_, false)) dispatcher_.on_close(*this);
}

RequestId FakeSession::say(Message message) {
  message.request = RequestId{++last_request_};
  dispatcher_.on_message(*this, message);
  return message.request;
}

const Message* FakeSession::answer(RequestId request) const {
  for (const Message& message : received_) {
    if (message.request == request && message.as<wire::QueuedT>() == nullptr) return &message;
  }
  return nullptr;
}

std::optional<Status> FakeSession::status(RequestId request) const {
  const Message* message = answer(request);
  if (message == nullptr) return std::nullopt;
  const auto* failure = message->as<wire::FailureT>();
  return failure != nullptr ? static_cast<Status>(failure->status) : Status::ok;
}

Result<Handle> FakeBackend::create(int device, Bytes size, Sharing /*sharing*/) {
  if (refusals.at(device) > 0) {
    --refusals.at(device);
    return Error{Status::out_of_memory, "The device is full."};
  }
  ++created.at(device);
  return create_pinned(device, size);
}

Result<Handle> FakeBackend::create_pinned(int /*device*/, Bytes size) {
  ++handles;
  return Handle{*this, {0, size}};
}

Result<UniqueFd> FakeBackend::export_fd(const Handle& /*handle*/) {
  return UniqueFd{memfd_create("chunk", MFD_CLOEXEC)};
}

Error FakeExplainer::refuse(const Refusal& refusal) {
  refusals.push_back(refusal);
  return {Status::out_of_memory, "Refused."};
}

Error FakeExplainer::refuse_block(const Refusal& refusal, std::optional<RequestId> request) {
  if (request) awaiting_verdict.push_back(*request);
  return refuse(refusal);
}

Error FakeExplainer::refuse_guarantee(ClientId client, const Admission& /*admission*/) {
  return refuse({.client = client, .cause = Cause::guarantee});
}

}  // namespace vrampool::test
