#include "daemon/memory/rooms.hpp"

namespace vrampool {

Rooms::Rooms(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
             Hints& hints, Devices& devices)
    : scheduler_(scheduler), arbiter_(arbiter), roster_(roster), hints_(hints), devices_(devices) {
  dispatcher.add(this, &Rooms::on_question);
}

Result<> Rooms::on_question(const Reply& reply, const wire::GetRoomT& question) {
  TRY_VALUE(place, roster_.client_on(reply.session(), question.device));
  const auto [client, device] = place;
  if (question.trimmed) arbiter_.on_trim(client->job, device);
  const bool new_context = question.has_context && !client->devices.at(device).has_context;
  if (new_context && roster_.note_context(*client, device)) devices_[device].note_context();
  // The worker takes its tasks in order, so the chunks that the client has returned are released
  // by then.
  devices_.measure(device, [this, reply, new_context, where = device] {
    const std::optional<ClientId> asker = reply.session().client;
    if (!asker) return;
    if (new_context) arbiter_.on_context(*asker, where, scheduler_.now());
    answer(reply, *asker, where);
  });
  return {};
}

void Rooms::answer(const Reply& reply, ClientId client, DeviceId device) {
  hints_.read(device);
  const Bytes total = arbiter_.ledger().ceiling(arbiter_.ledger().job_of(client), device);
  const Bytes room = std::min(total, arbiter_.room(client, device, scheduler_.now()));
  const DeviceAccount& totals = arbiter_.ledger().device(device);
  const Bytes free = totals.card.left.beyond(totals.held + totals.unmade);
  reply.send(wire::RoomT{.available_bytes = room.count(),
                         .total_bytes = total.count(),
                         .unfreed_bytes = room.beyond(free).count()});
}

}  // namespace vrampool
