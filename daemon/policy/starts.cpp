#include "daemon/policy/starts.hpp"

namespace vrampool::policy {
namespace {

bool may_use(const Start& start, DeviceId device) {
  return std::ranges::count(start.devices, device) != 0;
}

}  // namespace

bool Starts::any_waits(DeviceId device) const {
  return std::ranges::any_of(queue_, [&](const Start& each) { return may_use(each, device); });
}

Bytes Starts::ballast(DeviceId device) const {
  const DeviceAccount& totals = ledger_.device(device);
  if (!totals.unmade) return 0_B;
  const Berths::OnDevice& here = berths_.on(device);
  Bytes may_give_way;
  Bytes contexts;
  const auto count = [&](ClientId client) {
    const JobOnDevice& own = ledger_.job_on(ledger_.job_of(client), device);
    if (own.eager) may_give_way += std::min(own.unused_guarantee(), totals.card.context);
    contexts += totals.card.context;
  };
  for (const Berth& berth : here.berths) count(berth.client);
  for (const Start& start : queue_) {
    if (may_use(start, device)) count(start.client);
  }
  const Bytes excess =
      (totals.held + totals.unmade + contexts.beyond(here.filled)).beyond(totals.card.left);
  // Several clients of one job each count its guarantee.
  return totals.unmade.beyond(std::min(may_give_way, excess));
}

void Starts::add(Start start) {
  if (!start.launcher) {
    berths_.release_launcher(ledger_.job_of(start.client), /*has_contexts=*/start.devices.empty());
  }
  queue_.push_back(std::move(start));
}

bool Starts::cancel(Ticket ticket) {
  return std::erase_if(queue_, [&](const Start& each) { return each.ticket == ticket; }) != 0;
}

void Starts::drop(ClientId client) {
  std::erase_if(queue_, [&](const Start& each) { return each.client == client; });
}

void Starts::serve(Rounds& rounds, TimePoint now) {
  berths_.expire(now);
  std::ranges::sort(queue_, {}, [&](const Start& start) {
    const JobId job = ledger_.job_of(start.client);
    return std::tuple{-ledger_.terms(job).priority, job, start.ticket};
  });
  for (auto start = queue_.begin(); start != queue_.end();) {
    start = serve(*start, rounds, now) ? queue_.erase(start) : start + 1;
  }
  berths_.limit_filled();
}

// Nobody knows which of its GPUs it will use. So it goes as soon as one has room, and the others
// have had a moment to give up idle chunks. True if it goes.
bool Starts::serve(Start& start, Rounds& rounds, TimePoint now) {
  const JobId job = ledger_.job_of(start.client);
  std::vector<std::tuple<DeviceId, Prospect, Bytes>> prospects;
  bool ready = start.devices.empty();
  bool clearing = false;
  bool queues = false;
  Duration grace{};
  for (const DeviceId device : start.devices) {
    const Prospect prospect = prospect_of(start, rounds[number(device)]);
    const Bytes lack = lack_for_context(job, device).beyond(spared_of_caches(start, device));
    prospects.emplace_back(device, prospect, lack);
    ready |= !lack && prospect != Prospect::taken;
    clearing |= prospect == Prospect::clearing;
    queues |= prospect != Prospect::room && peaks_.would_queue(job, device);
    if (prospect == Prospect::full) {
      grace = std::max(grace, ledger_.device(device).grace_for_driver(lack));
    }
  }
  start.behind_turns =
      !prospects.empty() && std::get<Prospect>(prospects.front()) == Prospect::taken;
  if (clearing && !start.clearing_since) start.clearing_since = now;
  if (!clearing) start.clearing_since.reset();
  const bool patient = clearing && now < *start.clearing_since + reclaim_patience;
  const TimePoint deadline = start.since + ledger_.terms(job).wait;
  const bool pausing = !ready && !clearing && pause_for(start, rounds, deadline);
  const bool late = !queues && !pausing && now >= deadline + (clearing ? reclaim_patience : grace);
  const bool goes = late || (ready && !patient);

  for (const auto& [device, prospect, lack] : prospects) {
    Round& round = rounds[number(device)];
    if (goes) {
      if (prospect != Prospect::full) berths_.give(start.client, start.launcher, device, now);
    } else if (prospect == Prospect::room || prospect == Prospect::clearing) {
      berths_.keep_while_clearing(device);
      round.clears_for_start = true;
      // Headroom asks for idle chunks by what is occupied, and drops no segment for a context.
      if (lack > reclaimer_.reclaimable(job, Donors::processes, round) ||
          (lack && prospect == Prospect::room)) {
        reclaimer_.reclaim(job, Donors::any_unguaranteed, lack, round);
      }
    } else {
      if (yield_would_help(start, round)) round.want_yields(max_size);
    }
  }
  if (goes) actions_.emplace_back(action::Begin{start.ticket});
  return goes;
}

// On the first of its GPUs where that makes room for its context.
bool Starts::pause_for(const Start& start, Rounds& rounds, TimePoint deadline) {
  const JobId job = ledger_.job_of(start.client);
  return sleepers_.any() && std::ranges::any_of(start.devices, [&](DeviceId device) {
           Round& round = rounds[number(device)];
           const Bytes idle = reclaimer_.reclaimable(job, Donors::any_unguaranteed, round);
           const Card& card = ledger_.device(device).card;
           return sleepers_.make_room(
               {.job = job,
                .missing = lack_for_context(job, device).beyond(idle),
                .deadline = deadline,
                .room_to_wake = card.left.beyond(berths_.kept(device) + card.context)},
               round);
         });
}

Starts::Prospect Starts::prospect_of(const Start& start, Round& round) const {
  const DeviceId device = round.device;
  const Card& card = ledger_.device(device).card;
  const JobId job = ledger_.job_of(start.client);
  const Bytes lack = lack_for_context(job, device);
  const Bytes ample = std::max(card.headroom + berths_.kept(device) + card.context, card.spare);
  const bool is_ample = occupied(device) + card.releasing + ample <= card.left;
  const Bytes idle =
      is_ample && !lack ? 0_B : reclaimer_.reclaimable(job, Donors::processes, round);
  if (lack > idle && lack > idle + ledger_.cached(device)) return Prospect::full;
  if (is_behind_turns(start, round)) return Prospect::taken;
  if (lack > idle + spared_of_caches(start, device)) return Prospect::clearing;

  // A context may be larger than the last one, so the headroom is made whole first if it can be.
  const bool by_reclaim = idle && occupied(device) + ample > card.left;
  return !is_ample && (by_reclaim || card.releasing) ? Prospect::clearing : Prospect::room;
}

// What must go for one more context to fit at all, with no other job's guarantee broken.
Bytes Starts::lack_for_context(JobId job, DeviceId device) const {
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes taken = totals.committed - ledger_.job_on(job, device).unused_guarantee();
  return (taken + berths_.kept(device) + totals.card.context).beyond(totals.card.left);
}

// A command may need no GPU, or be about to open that very segment. Its process is asked again.
Bytes Starts::spared_of_caches(const Start& start, DeviceId device) const {
  const Bytes cached = ledger_.cached(device);
  if (start.launcher || !cached) return cached;
  const auto launchers = std::ranges::count(berths_.on(device).berths, true, &Berth::launcher);
  return std::min(cached, ledger_.device(device).card.context * launchers);
}

// A launcher's process is asked again when it joins, and can load its libraries until then.
bool Starts::is_behind_turns(const Start& start, const Round& round) const {
  return !start.launcher && peaks_.would_be_taken(ledger_.job_of(start.client), round);
}

bool Starts::yield_would_help(const Start& start, Round& round) const {
  const JobId job = ledger_.job_of(start.client);
  if (is_behind_turns(start, round)) return peaks_.run_side_by_side(job, round);
  return lack_for_context(job, round.device) <= turns_.freed_by_yields(job, round);
}

}  // namespace vrampool::policy
