#include "libclient/link/inbox.hpp"

#include "base/scope_exit.hpp"

namespace vrampool {

Result<bool> Inbox::dispatch_one(Duration patience) {
  if (!channel_.socket().wait_readable(patience)) return false;
  TRY_VALUE(received, try_receive(channel_.socket()));
  if (!received) return false;
  TRY(membership_.hear(*received));
  route(std::move(*received));
  return true;
}

void Inbox::route(Received received) {
  const Message& message = received.message;
  if (const auto* reclaim = message.as<wire::ReclaimT>()) {
    if (on_reclaim_) on_reclaim_(reclaim->device, Bytes{reclaim->bytes});
  } else if (const auto* order = message.as<wire::PauseOrderT>()) {
    if (on_pause_) on_pause_(*order);
  } else if (const auto* recall = message.as<wire::RecallT>()) {
    answer(*recall);
  } else if (const auto* yield = message.as<wire::YieldT>()) {
    terms_.take(*yield);
  } else if (const auto* joined = message.as<wire::JoinedT>()) {
    terms_.take(*joined);
  } else if (const auto* policy = message.as<wire::PolicyT>()) {
    terms_.take(*policy);
    channel_.set_wait(std::chrono::milliseconds{policy->wait_ms});
  } else {
    channel_.deliver(std::move(received));
  }
}

void Inbox::answer(const wire::RecallT& recall) {
  const ClosedOnFork copies =
      ClosedOnFork::adopt([&] { return kept_fds_.copies(recall.device, recall.chunks); });
  Message reply{wire::RecalledT{.number = recall.number}};
  // They are only lent to the message.
  const ScopeExit take_back{[&] {
    for (UniqueFd& fd : reply.fds) fd.release();
  }};
  for (size_t i = 0; i < copies.size(); ++i) reply.fds.emplace_back(copies[i].get());
  channel_.post(reply);
}

}  // namespace vrampool
