#include "daemon/memory/credits.hpp"

namespace vrampool {
namespace {

Bytes used_of(const StatsSample& sample) { return sample.usage.live + sample.usage.rounding; }

}  // namespace

Credits::Credits(Scheduler& scheduler, Dispatcher& dispatcher, const Ledger& ledger, Roster& roster,
                 const Leases& leases, Devices& devices, Chunks& chunks, Grants& grants,
                 Explainer& explainer)
    : scheduler_(scheduler),
      ledger_(ledger),
      roster_(roster),
      leases_(leases),
      devices_(devices),
      chunks_(chunks),
      grants_(grants),
      explainer_(explainer) {
  dispatcher.add(this, &Credits::on_request);
  for (const DeviceId id : devices.list().ids()) {
    devices[id].watch_credit_with([this, id] { return watch(id); });
  }
  roster.client_ends.add([this](const Client& client) {
    for (const auto& [device, there] : client.devices) attempts_.erase({client.id, device});
  });
}

Result<> Credits::on_request(const Reply& reply, const wire::GetCreditT& request) {
  TRY_VALUE(place, roster_.client_on(reply.session(), request.device));
  const auto [client, device] = place;
  if (!ledger_.role(client->id).counter) {
    return error(Status::protocol, "Only a client that has joined as a counter gets credit.");
  }
  TRY(read_chunks({{0, request.bytes}}, 1, devices_[device].info().granularity));
  // Allocations count from the first reading of the page, which must come before the first block.
  roster_.sample(*client, device);
  client->lock_seen = client->lock_seen || client->lease->is_locked();

  const Bytes bytes{request.bytes};
  const Growth growth{.reply = reply,
                      .client = client->id,
                      .device = device,
                      .block = Bytes{request.block_bytes},
                      .arrived = scheduler_.now()};
  if (request.spent) {
    charge_spent(growth, bytes);
  } else if (request.refusals != 0) {
    if (request.refusals == 1) attempts_.erase({client->id, device});
    order_again(growth, bytes);
  } else {
    order(growth, bytes, request.wait);
  }
  return {};
}

void Credits::order(const Growth& growth, Bytes bytes, bool wait,
                    std::optional<std::pair<TimePoint, TimePoint>> tries) {
  const auto placed = grants_.place({
      .reply = growth.reply,
      .owner = growth.client,
      .batches = {{growth.device, ChunkKind::credit, {{ChunkId{++last_chunk_}, bytes}}}},
      .wait = wait,
      .tries = tries,
      .record = [this, id = growth.client] { return leases_.write(roster_.client(id)); },
      .then =
          [this, growth](Outcome outcome) {
            growth.answer(std::move(outcome), devices_, explainer_, scheduler_.now());
          },
  });
  if (!placed) growth.reply.send(placed.error());
}

// As for a chunk that the driver refuses: the GPU is measured, and the usual rules apply to the
// capacity as it is then.
void Credits::order_again(const Growth& growth, Bytes bytes) {
  devices_.measure(growth.device, [this, growth, bytes] {
    if (growth.reply.session().client != growth.client) return;
    const Duration wait = ledger_.wait_of(growth.client);
    Attempts& attempts = attempts_[{growth.client, growth.device}];
    if (const auto at = devices_[growth.device].retry_at(attempts, wait)) {
      return order(growth, bytes, /*wait=*/true, {{attempts.first, *at}});
    }
    growth.answer(
        outcome::NotMade{{growth.device, ChunkKind::credit, {{{}, bytes}}},
                         {Status::out_of_memory, "the program's own call found no memory."}},
        devices_, explainer_, scheduler_.now());
  });
}

// They move from outside the pool onto the ledger, past the job's limit if need be, and so take
// nobody's room. What the job could never have been granted stays outside.
void Credits::charge_spent(const Growth& growth, Bytes bytes) {
  const JobId job = ledger_.job_of(growth.client);
  const DeviceAccount& totals = ledger_.device(growth.device);
  const Bytes most =
      std::min(totals.size.beyond(totals.held), ledger_.under_user_cap(job, growth.device));
  if (bytes > most) return growth.reply.send(wire::FullT{.available_bytes = most.count()});
  chunks_.inherit(growth.client, growth.device, bytes);
  (void)leases_.write(roster_.client(growth.client));
  devices_.measure(growth.device, [reply = growth.reply] { reply.send(wire::GrantedT{}); });
}

// ---- How much of it NVML sees

std::optional<StatsSample> Credits::read(ClientId id, DeviceId device) const {
  const auto client = roster_.clients().find(id);
  if (client == roster_.clients().end() || !client->second.stats) return std::nullopt;
  return client->second.stats->slot(client->second.devices.at(device).ordinal).read();
}

// A call that overlaps the measurement may be in it or not. Whatever a page says, the result is
// within its client's credit.
CreditWatch Credits::watch(DeviceId device) {
  struct Before {
    Bytes credit;
    std::optional<StatsSample> sample;
  };
  const auto counters = [this, device] {
    std::vector<ClientId> found;
    for (const JobId job : ledger_.device(device).holders) {
      if (!ledger_.job_on(job, device).credit) continue;
      for (const ClientId id : ledger_.job(job).clients) {
        if (ledger_.role(id).counter && ledger_.held(id, device)) found.push_back(id);
      }
    }
    return found;
  };
  std::map<ClientId, Before> before;
  Bytes granted;
  for (const ClientId id : counters()) {
    before[id] = {ledger_.held(id, device), read(id, device)};
    granted += chunks_.inherited(id, device);
  }
  return {granted, [this, device, counters, before = std::move(before)]() mutable {
            for (const ClientId id : counters())
              before[id].credit = std::max(before[id].credit, ledger_.held(id, device));
            CreditWatch::Use use;
            for (const auto& [id, then] : before) {
              const std::optional<StatsSample> now = then.sample ? read(id, device) : std::nullopt;
              const Bytes used = now ? std::min(used_of(*now), then.credit) : 0_B;
              const Bytes doubt =
                  now ? std::min(Bytes{now->counting.begun - then.sample->counting.ended}, max_size)
                      : max_size;
              use.least += used.beyond(doubt);
              use.most += std::min(used + doubt, then.credit);
            }
            return use;
          }};
}

}  // namespace vrampool
