#include "daemon/memory/private_segments.hpp"

#include "daemon/memory/growth.hpp"
#include "daemon/system/limits.hpp"

namespace vrampool {

PrivateSegments::PrivateSegments(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter,
                                 Roster& roster, const Leases& leases, Devices& devices,
                                 Chunks& chunks, Grants& grants, Explainer& explainer)
    : scheduler_(scheduler),
      arbiter_(arbiter),
      roster_(roster),
      leases_(leases),
      devices_(devices),
      chunks_(chunks),
      grants_(grants),
      explainer_(explainer) {
  dispatcher.add(this, &PrivateSegments::open);
  dispatcher.add(this, &PrivateSegments::close);
  dispatcher.add(this, &PrivateSegments::grow);
  dispatcher.add(this, &PrivateSegments::regain);
  dispatcher.add(this, &PrivateSegments::take_back);
  dispatcher.add(this, &PrivateSegments::refuse_oversize);
  roster.client_absent.add([this](const Client& client) { on_absent(client); });
  roster.client_back.add(
      [this](Client& client, const wire::JoinT& join) { on_back(client, join); });
  roster.client_ends.add([this](const Client& client) { on_end(client); });
}

Result<> PrivateSegments::open(const Reply& reply, const wire::OpenSegmentT& open) {
  TRY_VALUE(place, roster_.client_on(reply.session(), open.device));
  const auto [client, device] = place;
  std::set<uint64_t>& segments = segments_[client->id];
  if (segments.size() >= max_segments_per_client) {
    return error(Status::denied,
                 "This process has {} segments, which is the limit. Use fewer streams and graph "
                 "pools, or release those that are done.",
                 segments.size());
  }
  segments.insert(open.segment);
  if (!note_heap(*client, device)) {
    reply.send(wire::DoneT{});
    return {};
  }
  // The client has made its context by now. Its first Grow must meet a capacity that counts it.
  devices_.measure(device, [this, reply, where = device] {
    if (const auto own = reply.session().client) arbiter_.on_context(*own, where, scheduler_.now());
    reply.send(wire::DoneT{});
  });
  return {};
}

void PrivateSegments::close(Session& session, const wire::CloseSegmentT& close) {
  if (session.client) segments_[*session.client].erase(close.segment);
}

Result<> PrivateSegments::grow(const Reply& reply, const wire::GrowT& grow) {
  TRY_VALUE(place, roster_.client_on(reply.session(), grow.device));
  const auto [client, device] = place;
  if (!segments_[client->id].contains(grow.segment)) {
    return error(Status::not_found, "Segment {} is not open. Open it first.", grow.segment);
  }
  TRY_VALUE(chunks,
            read_chunks(grow.chunks, max_message_chunks, devices_[device].info().granularity));
  // Its segment may be from an earlier daemon's time.
  note_heap(*client, device);
  if (roster_.job(client->job).options.takes_turns()) {
    TRY(roster_.check_turns(client->job, client, device));
  }
  // Allocations count from the first reading of the page, which must come before the first block.
  roster_.sample(*client, device);
  client->lock_seen = client->lock_seen || client->lease->is_locked();

  const Growth growth{
      reply, client->id, device, Bytes{grow.block_bytes}, grow.may_recover, scheduler_.now()};
  TRY(grants_.place({
      .reply = reply,
      .owner = client->id,
      .batches = {{device, ChunkKind::of_client, std::move(chunks)}},
      .wait = grow.wait,
      .record = [this, id = client->id] { return leases_.write(roster_.client(id)); },
      .then =
          [this, growth](Outcome outcome) {
            growth.answer(std::move(outcome), devices_, explainer_, scheduler_.now());
          },
  }));
  return {};
}

// The process tries again for ever, so no refusal is a failure.
Result<> PrivateSegments::regain(const Reply& reply, const wire::RegainT& regain) {
  TRY_VALUE(place, roster_.client_on(reply.session(), regain.device));
  const auto [client, device] = place;
  TRY_VALUE(chunks,
            read_chunks(regain.chunks, max_message_fds, devices_[device].info().granularity));
  const Batch batch{device, ChunkKind::of_client, std::move(chunks)};
  const JobOnDevice& own = arbiter_.ledger().job_on(client->job, device);
  if (!own.waking) return error(Status::denied, "The daemon has yet to find room for it.");
  note_heap(*client, device);
  const auto answer = [reply, bytes = batch.bytes()](Outcome outcome) {
    if (auto* made = std::get_if<outcome::Granted>(&outcome)) {
      return reply.send(granted(std::move(made->fds)));
    }
    if (const auto* not_made = std::get_if<outcome::NotMade>(&outcome)) {
      return reply.send(not_made->failure);
    }
    const auto* failure = std::get_if<Error>(&outcome);
    reply.send(failure != nullptr
                   ? *failure
                   : error(Status::out_of_memory,
                           "A program outside the pool has taken the room for {} of it.", bytes));
  };
  TRY(grants_.place({
      .reply = reply,
      .owner = client->id,
      .batches = {batch},
      .regains = true,
      .record = [this, id = client->id] { return leases_.write(roster_.client(id)); },
      .then = answer,
  }));
  return {};
}

void PrivateSegments::take_back(Session& session, const wire::ReturnT& returned) {
  const auto place = roster_.client_on(session, returned.device);
  if (!place) return;
  const auto [client, device] = *place;
  if (chunks_.take_back(client->id, device, returned.chunks)) (void)leases_.write(*client);
}

Result<> PrivateSegments::refuse_oversize(const Reply& reply, const wire::OversizeT& oversize) {
  TRY_VALUE(place, roster_.client_on(reply.session(), oversize.device));
  const auto [client, device] = place;
  const Bytes block{oversize.block_bytes};
  const Bytes size = devices_[device].size();
  if (block > size)
    return explainer_.refuse_block({client->id, device, Cause::oversize, block}, std::nullopt);
  reply.send(wire::RoomT{.total_bytes = size.count()});
  return {};
}

void PrivateSegments::on_absent(const Client& client) {
  segments_.erase(client.id);
  grants_.abandon(client.id);
  for (const auto& [device, there] : client.devices) chunks_.disown(client.id, device);
}

void PrivateSegments::on_back(Client& client, const wire::JoinT& join) {
  segments_[client.id] = {join.segments.begin(), join.segments.end()};
  for (const auto& [device, there] : client.devices) {
    const Bytes recorded = chunks_.disown(client.id, device);
    if (arbiter_.ledger().held(client.id, device) <= there.orphaned) continue;
    note_heap(client, device);
    // Until now its memory has counted as outside the pool.
    if (!recorded) devices_.measure(device);
  }
}

void PrivateSegments::on_end(const Client& client) {
  for (const auto& [device, there] : client.devices) {
    devices_[device].note_departure(arbiter_.ledger().held(client.id, device), there.owns_context);
  }
  chunks_.remove_owner(client.id);
}

bool PrivateSegments::note_heap(Client& client, DeviceId device) {
  ClientOnDevice& there = client.devices.at(device);
  if (std::exchange(there.has_heap, true)) return false;
  if (roster_.note_context(client, device)) devices_[device].note_context();
  roster_.update_terms(roster_.job(client.job));
  return true;
}

}  // namespace vrampool
