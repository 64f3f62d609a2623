#include "daemon/memory/reclaims.hpp"

namespace vrampool {

Reclaims::Reclaims(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
                   Hints& hints)
    : scheduler_(scheduler),
      arbiter_(arbiter),
      ledger_(arbiter.ledger()),
      roster_(roster),
      hints_(hints) {
  dispatcher.add(this, &Reclaims::on_reclaimed);
  dispatcher.add(this, &Reclaims::tell_room);
}

void Reclaims::carry_out(const action::Reclaim& reclaim) {
  roster_.send(reclaim.client, wire::ReclaimT{.device = roster_.devices()[reclaim.device].uuid,
                                              .bytes = reclaim.bytes.count()});
}

void Reclaims::on_reclaimed(Session& session, const wire::ReclaimedT& reclaimed) {
  const auto place = roster_.client_on(session, reclaimed.device);
  if (place) arbiter_.on_reclaimed(place->first->id, place->second, scheduler_.now());
}

Result<> Reclaims::tell_room(const Reply& reply, const wire::GetRoomT& question) {
  TRY_VALUE(place, roster_.client_on(reply.session(), question.device));
  const auto [client, device] = place;
  hints_.read(device);
  const Bytes total = ledger_.ceiling(client->job, device);
  const Bytes room = std::min(total, arbiter_.room(client->job, device, scheduler_.now()));
  reply.send(wire::RoomT{.available_bytes = room.count(), .total_bytes = total.count()});
  return {};
}

}  // namespace vrampool
