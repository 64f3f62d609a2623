#include "daemon/memory/reclaims.hpp"

namespace vrampool {

Reclaims::Reclaims(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster)
    : scheduler_(scheduler), arbiter_(arbiter), roster_(roster) {
  dispatcher.add(this, &Reclaims::on_reclaimed);
}

void Reclaims::carry_out(const action::Reclaim& reclaim) {
  roster_.send(reclaim.client, wire::ReclaimT{.device = roster_.devices()[reclaim.device].uuid,
                                              .bytes = reclaim.bytes.count()});
}

void Reclaims::on_reclaimed(Session& session, const wire::ReclaimedT& reclaimed) {
  const auto place = roster_.client_on(session, reclaimed.device);
  if (place) arbiter_.on_reclaimed(place->first->id, place->second, scheduler_.now());
}

}  // namespace vrampool
