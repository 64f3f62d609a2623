// A client's private segments, and the chunks that go into and out of them.
#include "base/text.hpp"
#include "daemon/server.hpp"
#include "daemon/system/limits.hpp"
#include "daemon/system/log.hpp"

namespace vrampool {
namespace {

Message granted(std::vector<UniqueFd> fds) {
  Message message{wire::GrantedT{}};
  message.fds = std::move(fds);
  return message;
}

Error cancellation() { return error(Status::interrupted, "The request was cancelled."); }

Result<std::vector<ChunkOrder>> orders_of(const std::vector<wire::Chunk>& chunks, size_t most,
                                          Bytes granularity) {
  if (chunks.empty() || chunks.size() > most) {
    return error(Status::invalid_argument, "The request has {} chunks. Ask for 1 to {}.",
                 chunks.size(), most);
  }
  std::vector<ChunkOrder> orders;
  for (const wire::Chunk& chunk : chunks) {
    const Bytes size{chunk.size()};
    if (!size || size > max_size || !size.multiple_of(granularity)) {
      return error(Status::invalid_argument,
                   "A chunk cannot have {} bytes. Ask for a multiple of {}, up to {}.",
                   size.count(), granularity, max_size);
    }
    orders.push_back({ChunkId{chunk.id()}, size});
  }
  return orders;
}

}  // namespace

Result<Client*> Server::client_of(const Session& session) {
  Client* client = session.client ? &roster_.client(*session.client) : nullptr;
  if (client != nullptr && client->lease) return client;
  return error(Status::protocol, "This connection must join a job first.");
}

Result<std::pair<Client*, DeviceId>> Server::stake_of(const Session& session,
                                                      const std::string& uuid) {
  TRY_VALUE(client, client_of(session));
  const auto id = roster_.find_device(uuid);
  if (id && client->stakes.contains(*id)) return std::pair{client, *id};
  std::string pooled;
  for (const auto& each : devices_) pooled += (pooled.empty() ? "" : ",") + each->info().uuid;
  return error(Status::not_found,
               "The device {} is not in the pool. Choose one that is: CUDA_VISIBLE_DEVICES={}",
               quote(uuid), pooled);
}

Result<> Server::open_segment(const Asker& asker, const wire::OpenSegmentT& open) {
  TRY_VALUE(place, stake_of(*asker.session, open.device));
  const auto [client, id] = place;
  std::set<uint64_t>& segments = client->segments;
  if (segments.size() >= max_segments_per_client) {
    return error(Status::denied,
                 "This process has {} segments, which is the limit. Use fewer streams and graph "
                 "pools, or release those that are done.",
                 segments.size());
  }
  segments.insert(open.segment);
  if (!roster_.note_context(*client, id)) {
    asker.answer(wire::DoneT{});
    return {};
  }
  // The client has made its context by now. Its first Grow must meet a capacity that counts it.
  measure(id, [this, asker, where = id] {
    if (const auto own = asker.session->client) arbiter_.on_context(*own, where, Clock::now());
    asker.answer(wire::DoneT{});
  });
  return {};
}

Result<> Server::grow(const Asker& asker, const wire::GrowT& grow) {
  TRY_VALUE(place, stake_of(*asker.session, grow.device));
  const auto [client, id] = place;
  if (!client->segments.contains(grow.segment)) {
    return error(Status::not_found, "Segment {} is not open. Open it first.", grow.segment);
  }
  TRY_VALUE(chunks, orders_of(grow.chunks, max_message_chunks, device(id).info().granularity));
  if (roster_.job(client->job).options.takes_turns()) TRY(check_turns(client->job, client, id));

  auto& known = client->stakes.at(id).chunks;
  Bytes bytes;
  for (size_t i = 0; i < chunks.size(); ++i) {
    bytes += chunks[i].size;
    if (known.try_emplace(chunks[i].id, Stake::Chunk{chunks[i].size}).second) continue;
    for (size_t added = 0; added < i; ++added) known.erase(chunks[added].id);
    return error(Status::invalid_argument, "Chunk id {} is in use.", number(chunks[i].id));
  }
  // Allocations count from the first reading of the page, which must come before the first block.
  roster_.sample(*client, id);
  client->lock_seen = client->lock_seen || client->lease->is_locked();
  submit({.asker = asker,
          .request = {.ticket = Ticket{++last_ticket_},
                      .client = client->id,
                      .device = id,
                      .bytes = bytes,
                      .wait = grow.wait},
          .chunks = std::move(chunks),
          .block = Bytes{grow.block_bytes},
          .may_recover = grow.may_recover,
          .arrived = Clock::now()},
         Clock::now());
  return {};
}

void Server::submit(PendingGrow pending, TimePoint since) {
  const Ticket ticket = pending.request.ticket;
  arbiter_.on_request(pending.request, since);
  grows_.emplace(ticket, std::move(pending));
}

void Server::create(PendingGrow pending) {
  const Request request = pending.request;
  // The lease comes first: a daemon that is killed after this leaves the bytes charged.
  if (const auto written = roster_.write_lease(roster_.client(request.client)); !written) {
    arbiter_.restore_held(request.client, request.device,
                          ledger().held(request.client, request.device) - request.bytes);
    return fail(pending, written.error());
  }
  std::vector<ChunkOrder> chunks = pending.chunks;
  creations_[{pending.asker.session.get(), pending.asker.request}] = false;
  const JobOnDevice& on_device =
      ledger().job_on(roster_.client(request.client).job, request.device);
  const Bytes guaranteed =
      std::min(request.bytes, on_device.guarantee - (on_device.held - request.bytes));
  device(request.device)
      .create(
          request.client, std::move(chunks),
          {.taken = on_device.eager ? guaranteed : 0_B, .left = arbiter_.ballast(request.device)},
          [this, pending = std::move(pending)](Result<std::vector<UniqueFd>> fds) mutable {
            on_created(std::move(pending), std::move(fds));
          });
}

void Server::on_created(PendingGrow pending, Result<std::vector<UniqueFd>> fds) {
  const auto creation = creations_.extract({pending.asker.session.get(), pending.asker.request});
  // Closing the connection has seen to the chunks and the bytes.
  if (!pending.asker.session->client) {
    if (fds) sessions_.discard(std::move(*fds));
    return;
  }
  const Request& request = pending.request;
  const DeviceId id = request.device;
  Client& client = roster_.client(request.client);
  if (fds) {
    auto& chunks = client.stakes.at(id).chunks;
    for (const ChunkOrder& chunk : pending.chunks) chunks.at(chunk.id).delivered = true;
    pending.asker.answer(granted(std::move(*fds)));
    return device(id).grant_latency.add(Clock::now() - pending.arrived);
  }

  arbiter_.restore_held(client.id, id, ledger().held(client.id, id) - request.bytes);
  (void)roster_.write_lease(client);
  const bool full = fds.status() == Status::out_of_memory;
  const bool retries = full && (request.wait || pending.refusals.count == 0);
  const Duration wait = ledger().job(client.job).terms.wait;
  if (creation && creation.mapped()) {
    fail(pending, cancellation());
  } else if (const auto at = retries ? device(id).retry_at(pending.refusals, wait) : std::nullopt) {
    // Back in its place in the queue, where the usual rules apply to the capacity as it is now.
    pending.request.not_before = *at;
    const TimePoint since = pending.refusals.first;
    submit(std::move(pending), since);
  } else if (full && !request.wait) {
    fail(pending, wire::FullT{});
  } else if (fds.status() == Status::system) {
    log_warning("Cannot create chunks: {}", fds.error().message);
    fail(pending, error(Status::system, "vrampoold cannot create {}. In the daemon: {}",
                        request.bytes, fds.error().message));
  } else {
    refuse_growth(pending, Cause::driver, fds.error());
  }
  settle();
}

void Server::fail(const PendingGrow& pending, Message reply) {
  auto& chunks = roster_.client(pending.request.client).stakes.at(pending.request.device).chunks;
  for (const ChunkOrder& chunk : pending.chunks) chunks.erase(chunk.id);
  pending.asker.answer(std::move(reply));
}

Result<> Server::fetch(const Asker& asker, const wire::FetchT& fetch) {
  TRY_VALUE(place, stake_of(*asker.session, fetch.device));
  PoolDevice& source = device(place.second);
  TRY_VALUE(chunks, orders_of(fetch.chunks, max_message_fds, source.info().granularity));
  const Client* owner = fetch.lender.empty() ? place.first : roster_.find_lease(fetch.lender);
  // The answer is the same for another user's lease as for none.
  if (owner == nullptr ||
      roster_.job(owner->job).user.uid != roster_.job(place.first->job).user.uid) {
    return error(Status::not_found, "This user has no client with the lease {}.",
                 quote(fetch.lender));
  }
  const auto stake = owner->stakes.find(place.second);
  const auto is_inherited = [&](const ChunkOrder& chunk) {
    return !stake->second.chunks.contains(chunk.id);
  };
  if (fetch.kept && stake != owner->stakes.end() && std::ranges::any_of(chunks, is_inherited)) {
    recalls_.add(asker, fetch, ledger().job(place.first->job).terms.wait);
    return {};
  }
  source.export_fds(owner->id, std::move(chunks), [asker](Result<std::vector<UniqueFd>> fds) {
    asker.answer(fds ? granted(std::move(*fds)) : Message{fds.error()});
  });
  return {};
}

void Server::take_back(Client& client, const wire::ReturnT& returned) {
  const auto id = roster_.find_device(returned.device);
  if (!id || !client.stakes.contains(*id)) return;
  Stake& stake = client.stakes.at(*id);
  std::vector<ChunkOrder> released;
  Bytes bytes;
  for (const wire::Chunk& chunk : returned.chunks) {
    const auto known = stake.chunks.find(ChunkId{chunk.id()});
    if (known == stake.chunks.end()) {
      const Bytes size = std::min(Bytes{chunk.size()}, stake.inherited);
      roster_.set_inherited(client, *id, stake.inherited - size);
      bytes += size;
    } else if (known->second.delivered) {
      released.push_back({known->first, known->second.size});
      bytes += known->second.size;
      stake.chunks.erase(known);
    }
  }
  if (!bytes) return;
  // The worker keeps its order, so these are released before the bytes are made again for another.
  device(*id).release(client.id, std::move(released));
  arbiter_.on_return(client.id, *id, bytes);
  (void)roster_.write_lease(client);
}

Result<> Server::refuse_oversize(const Asker& asker, const wire::OversizeT& oversize) {
  TRY_VALUE(place, stake_of(*asker.session, oversize.device));
  const auto [client, id] = place;
  if (const Bytes size = device(id).size(); Bytes{oversize.block_bytes} <= size) {
    asker.answer(wire::RoomT{.total_bytes = size.count()});
    return {};
  }
  return record_failure(*client, id, Cause::oversize, Bytes{oversize.block_bytes});
}

Result<> Server::tell_room(const Asker& asker, const wire::GetRoomT& question) {
  TRY_VALUE(place, stake_of(*asker.session, question.device));
  const auto [client, id] = place;
  read_idle_hints(id);
  const Bytes total = ledger().ceiling(client->job, id);
  const Bytes room = std::min(total, arbiter_.room(client->job, id, Clock::now()));
  asker.answer(wire::RoomT{.available_bytes = room.count(), .total_bytes = total.count()});
  return {};
}

void Server::cancel(const Session& session, RequestId request) {
  if (const auto creation = creations_.find({&session, request}); creation != creations_.end()) {
    creation->second = true;
  }
  const auto entry = std::ranges::find_if(grows_, [&](const auto& each) {
    return each.second.asker.session.get() == &session && each.second.asker.request == request;
  });
  if (entry == grows_.end()) return;
  arbiter_.cancel(entry->first, Clock::now());
  fail(entry->second, cancellation());
  grows_.erase(entry);
}

void Server::step(Client& client, const wire::StepT& step) {
  const TimePoint now = Clock::now();
  Job& job = roster_.job(client.job);
  job.active_at = now;
  job.tally.on_step(client.id);
  const Pace before = arbiter_.pace(client.id);
  arbiter_.on_step(client.id, std::min(Bytes{step.busy_bytes}, max_size),
                   std::min(Bytes{step.peak_busy_bytes}, max_size), step.yielded, now);
  if (job.options.takes_turns() &&
      (before.steps < learning_steps || before.high != arbiter_.pace(client.id).high)) {
    (void)roster_.write_lease(client);
  }
}

void Server::read_idle_hints(DeviceId device) {
  for (const JobId job : ledger().device(device).holders) {
    if (ledger().job(job).terms.named) continue;
    for (const ClientId id : ledger().job(job).clients) {
      if (!ledger().held(id, device)) continue;
      arbiter_.on_idle(id, device, roster_.sample(roster_.client(id), device).usage.idle);
    }
  }
}

}  // namespace vrampool
