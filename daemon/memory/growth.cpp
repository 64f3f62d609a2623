#include "daemon/memory/growth.hpp"

#include "daemon/system/log.hpp"

namespace vrampool {

void Growth::answer(Outcome outcome, Devices& devices, Explainer& explainer, TimePoint now) const {
  const auto refuse = [&](Bytes asked, Cause cause, const Error& reason) {
    const Refusal refusal{client, device, cause, asked, block, reason.message};
    if (reason.status != Status::out_of_memory) {
      return reply.send(Error{reason.status, explainer.refuse(refusal).message});
    }
    reply.send(explainer.refuse_block(refusal,
                                      may_recover ? std::optional{reply.request()} : std::nullopt));
  };
  if (auto* made = std::get_if<outcome::Granted>(&outcome)) {
    devices[device].grant_latency.add(now - arrived);
    return reply.send(granted(std::move(made->fds), made->took));
  }
  if (const auto* full = std::get_if<outcome::Full>(&outcome)) {
    return reply.send(wire::FullT{.available_bytes = full->available.count()});
  }
  if (const auto* refused = std::get_if<outcome::Refused>(&outcome)) {
    return refuse(refused->batch.bytes(), refused->cause, {Status::out_of_memory, {}});
  }
  if (const auto* not_made = std::get_if<outcome::NotMade>(&outcome)) {
    const auto& [batch, failure] = *not_made;
    if (failure.status != Status::system) return refuse(batch.bytes(), Cause::driver, failure);
    log_warning("Cannot create chunks: {}", failure.message);
    return reply.send(error(Status::system, "vrampoold cannot create {}. In the daemon: {}",
                            batch.bytes(), failure.message));
  }
  reply.send(std::get<Error>(outcome));
}

}  // namespace vrampool
