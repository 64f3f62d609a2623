#include "daemon/queue/waiting.hpp"

#include "base/text.hpp"
#include "daemon/system/limits.hpp"

namespace vrampool {

std::optional<Bytes> Waiting::need(std::optional<DeviceId> device) const {
  const auto& needs = candidate.needs;
  const auto there = device ? needs.begin() + static_cast<ptrdiff_t>(number(*device))
                            : std::ranges::find_if(needs, &std::optional<Need>::has_value);
  if (there == needs.end() || (*there)->bytes == whole_gpu) return std::nullopt;
  return (*there)->bytes;
}

QueuedSnapshot Waiting::describe(TimePoint now) const {
  return {.name = name,
          .user = wish.user.name,
          .uid = wish.user.uid,
          .pid = reply.session().pid,
          .command = command,
          .origin = origin,
          .priority = candidate.priority,
          .gpus = wish.gpus,
          .need = need(),
          .queued_for = now - candidate.since,
          .reason = QueueReason::order};
}

std::string blocker_of(const Waiting& waiting, const Obstacle& obstacle, const Waiting* ahead,
                       const DeviceList& devices, const std::vector<std::string>& largest_tenants) {
  const Wish& wish = waiting.wish;
  const std::optional<Bytes> need = waiting.need(obstacle.device);
  const std::string wanted =
      need ? text("Waiting for {} ({}) on {}", *need, wish.source_of_need(), gpus_text(wish.gpus))
           : text("Waiting for {} of its own", gpus_text(wish.gpus));
  if (!obstacle.device) {
    return text("{}. No more than {} jobs of a user, and {} in all, are placed at once.", wanted,
                max_placed_per_user, max_placed);
  }
  const std::string label = devices[*obstacle.device].label();
  if (ahead != nullptr) {
    return text("{}. The room on {} is kept for {} of {}, which is ahead and needs {}.", wanted,
                label, quote(ahead->name), ahead->wish.user.name, gpus_text(ahead->wish.gpus));
  }
  if (obstacle.reason == QueueReason::cap) {
    return text("{}. There is room on {}, but with their other jobs {} would be past their cap.",
                wanted, label, wish.user.name);
  }
  return text("{}. {} comes nearest, with room for {} beside CUDA contexts: {}.", wanted, label,
              obstacle.room, largest_tenants[number(*obstacle.device)]);
}

}  // namespace vrampool
