#include "daemon/named/attachments.hpp"

namespace vrampool {

Attachments::Attachments(Dispatcher& dispatcher, Roster& roster, const Leases& leases,
                         const Chunks& chunks, Grants& grants, Catalog& catalog)
    : roster_(roster), leases_(leases), chunks_(chunks), grants_(grants), catalog_(catalog) {
  dispatcher.add(this, &Attachments::describe);
  dispatcher.add(this, &Attachments::fetch);
  dispatcher.add(this, &Attachments::abandon);
  dispatcher.add(this, &Attachments::close);
  roster.client_absent.add(
      [this](const Client& client) { catalog_.changed |= !client.attachments.empty(); });
  roster.client_back.add(
      [this](Client& client, const wire::JoinT& join) { keep_only(client, join.holds); });
  roster.client_ends.add([this](Client& client) { keep_only(client, {}); });
}

Result<Attached> Attachments::find(const Session& session, uint64_t id) {
  TRY_VALUE(client, roster_.client_of(session));
  const auto entry = client->attachments.find(id);
  if (entry != client->attachments.end()) {
    return Attached{*client, id, catalog_.segments().at(entry->second.segment)};
  }
  return error(Status::not_found,
               "The daemon has no record of this segment, which was lost with an earlier daemon's "
               "state. What is mapped stays valid. Create the segment again.");
}

Result<> Attachments::attach(const Attached& attached, bool write, bool creates) {
  const auto& [client, id, segment] = attached;
  client.attachments[id] = {segment.record.id, write};
  segment.attachments.emplace(client.id, id);
  catalog_.changed = true;
  // The lease comes first: a daemon that is killed after this leaves the segment attached.
  auto recorded = creates ? begin_fill(attached) : leases_.write(client);
  if (recorded && creates) recorded = catalog_.save();
  if (!recorded) {
    detach(attached);
    (void)leases_.write(client);
  }
  return recorded;
}

Result<> Attachments::begin_fill(const Attached& attached) {
  if (std::exchange(attached.attachment().filling, true)) return {};
  attached.segment.filler = {attached.client.id, attached.id};
  auto written = leases_.write(attached.client);
  if (!written) stop_filling(attached);
  return written;
}

void Attachments::end_fill(const Attached& attached) {
  stop_filling(attached);
  (void)leases_.write(attached.client);
}

// A segment that was never published goes with its filler. Whoever takes over starts afresh.
void Attachments::stop_filling(const Attached& attached) {
  if (!std::exchange(attached.attachment().filling, false)) return;
  NamedSegment& segment = attached.segment;
  segment.filler.reset();
  if (segment.growth) {
    grants_.withdraw(segment.growth->order, error(Status::interrupted, "The segment was closed."));
  }
  if (!segment.record.published) {
    catalog_.unlink(segment);
    catalog_.save_or_warn();
  }
  catalog_.changed = true;
}

void Attachments::detach(const Attached& attached) {
  stop_filling(attached);
  const auto& [client, id, segment] = attached;
  segment.attachments.erase({client.id, id});
  client.attachments.erase(id);
  // At once, or a request that follows could still open it.
  if (segment.attachments.empty() && segment.record.keep_ms == 0) catalog_.unlink(segment);
  catalog_.changed = true;
}

void Attachments::keep_only(Client& client, const std::vector<uint64_t>& ids) {
  const std::set<uint64_t> kept{ids.begin(), ids.end()};
  for (const auto& [id, attachment] : std::map{client.attachments}) {
    catalog_.changed = true;
    if (!kept.contains(id)) detach({client, id, catalog_.segments().at(attachment.segment)});
  }
}

void Attachments::restore() {
  auto& segments = catalog_.segments();
  for (auto& [client_id, client] : roster_.clients()) {
    std::erase_if(client.attachments,
                  [&](const auto& entry) { return !segments.contains(entry.second.segment); });
    for (auto& [id, attachment] : client.attachments) {
      NamedSegment& segment = segments.at(attachment.segment);
      segment.attachments.emplace(client_id, id);
      attachment.filling = attachment.filling && !segment.filler;
      if (attachment.filling) segment.filler = {client_id, id};
    }
  }
  for (auto& [id, segment] : segments) {
    if (!segment.record.published && !segment.filler) catalog_.unlink(segment);
  }
}

Result<> Attachments::describe(const Reply& reply, const wire::GetNamedT& get) {
  TRY_VALUE(attached, find(reply.session(), get.hold));
  reply.send(attached.segment.describe(attached.attachment().filling));
  return {};
}

// Copies of the first export. Whether an imported handle can be exported again is undocumented.
Result<> Attachments::fetch(const Reply& reply, const wire::FetchNamedT& fetch) {
  TRY_VALUE(attached, find(reply.session(), fetch.hold));
  const NamedSegment& segment = attached.segment;
  const NamedChunks& chunks = segment.record.chunks;
  TRY(segment.check_not_lost());
  std::vector<UniqueFd> fds;
  for (const uint32_t index : fetch.chunks) {
    if (index >= chunks.size() || fetch.chunks.size() > max_message_fds) {
      return error(Status::invalid_argument, "Ask for up to {} of the segment's {} chunks.",
                   max_message_fds, chunks.size());
    }
    const DeviceId device = *segment.device_of(chunks[index], roster_.devices());
    TRY_VALUE(fd, copy_of(chunks_.find(segment.account, device, ChunkId{index})->fd));
    fds.push_back(std::move(fd));
  }
  reply.send(granted(std::move(fds)));
  return {};
}

Result<> Attachments::abandon(const Reply& reply, const wire::AbandonNamedT& abandon) {
  TRY_VALUE(attached, find(reply.session(), abandon.hold));
  end_fill(attached);
  reply.send(wire::DoneT{});
  return {};
}

void Attachments::close(Session& session, const wire::CloseNamedT& close) {
  const auto attached = find(session, close.hold);
  if (!attached) return;
  detach(*attached);
  (void)leases_.write(attached->client);
}

}  // namespace vrampool
