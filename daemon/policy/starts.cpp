// When a process that has yet to make its CUDA context may go ahead.
#include "daemon/policy/arbiter.hpp"

namespace vrampool {

void Arbiter::on_start(Start start) {
  const JobId job = ledger_.client(start.client).job;
  // The launcher's berths were for this process.
  for (const DeviceId device : device_ids_) {
    DeviceState& here = state(device);
    const size_t handed_over = std::erase_if(here.berths, [&](const Berth& berth) {
      return !start.launcher && berth.launcher && ledger_.client(berth.client).job == job;
    });
    if (start.devices.empty()) here.shown -= here.card.context * handed_over;
  }
  starts_.push_back(std::move(start));
}

void Arbiter::serve_starts() {
  for (DeviceState& device : devices_) {
    std::erase_if(device.berths, [&](const Berth& berth) { return now_ >= berth.until; });
    std::erase_if(device.arrivals,
                  [&](const auto& each) { return now_ >= each.second + start_patience; });
    device.clearing = 0_B;
  }
  const auto rank = [&](const Start& start) {
    const JobId job = ledger_.client(start.client).job;
    return std::tuple{-terms(job).priority, job, start.ticket};
  };
  std::sort(starts_.begin(), starts_.end(),
            [&](const Start& a, const Start& b) { return rank(a) < rank(b); });
  for (auto start = starts_.begin(); start != starts_.end();) {
    start = serve_start(*start) ? starts_.erase(start) : start + 1;
  }
  for (DeviceState& device : devices_) {
    device.shown = std::min(device.shown, device.card.context * device.berths.size());
  }
}

// Nobody knows which of its GPUs it will use. So it goes as soon as one has room, and the others
// have had a moment to give up idle chunks.
bool Arbiter::serve_start(Start& start) {
  const JobId job = ledger_.client(start.client).job;
  std::vector<std::pair<DeviceId, Prospect>> prospects;
  bool ready = start.devices.empty();
  bool clearing = false;
  bool queues = false;
  Duration grace{};
  for (const DeviceId device : start.devices) {
    const Prospect prospect = prospects.emplace_back(device, prospect_of(start, device)).second;
    const Bytes lack = lack_for_context(job, device);
    ready |= !lack && prospect != Prospect::taken;
    clearing |= prospect == Prospect::clearing;
    queues |= prospect != Prospect::room && would_queue(job, device);
    if (prospect == Prospect::full) {
      grace = std::max(grace, grace_for_driver(device, lack));
    }
  }
  start.behind_turns = !prospects.empty() && prospects.front().second == Prospect::taken;
  if (clearing && !start.clearing_since) start.clearing_since = now_;
  if (!clearing) start.clearing_since.reset();
  const bool patient = clearing && now_ < *start.clearing_since + reclaim_patience;
  const TimePoint deadline = start.since + terms(job).wait;
  const bool late = !queues && now_ >= deadline + (clearing ? reclaim_patience : grace);
  const bool goes = late || (ready && !patient);

  for (const auto& [device, prospect] : prospects) {
    DeviceState& here = state(device);
    if (goes) {
      if (prospect == Prospect::full) continue;
      here.berths.push_back({start.client, start.launcher, now_ + start_patience});
      if (!start.launcher) here.arrivals[start.client] = now_;
    } else if (prospect == Prospect::room || prospect == Prospect::clearing) {
      here.clearing += here.card.context;
      here.rest.headroom_until = here.rest.spare_until = {};
    } else {
      here.after_admissions.wants_yield |= yield_would_help(start, device);
    }
  }
  if (goes) actions_.emplace_back(action::Begin{start.ticket});
  return goes;
}

bool Arbiter::yield_would_help(const Start& start, DeviceId device) {
  const JobId job = ledger_.client(start.client).job;
  if (!start.launcher && would_break_turns(job, device)) return state(device).running.size() > 1;
  return lack_for_context(job, device) <= slack_beside(job, device).by_yield;
}

// What must go for one more context to fit at all, with no other job's guarantee broken.
Bytes Arbiter::lack_for_context(JobId job, DeviceId device) const {
  const Card& card = state(device).card;
  const JobOnDevice& own = ledger_.job_on(job, device);
  const Bytes taken = ledger_.device(device).committed - (own.guarantee - own.held);
  return taken + kept(device) + card.context - card.left;
}

Arbiter::Prospect Arbiter::prospect_of(const Start& start, DeviceId device) {
  const Card& card = state(device).card;
  const JobId job = ledger_.client(start.client).job;
  const Bytes lack = lack_for_context(job, device);
  const Bytes ample = std::max(card.headroom + kept(device) + card.context, card.spare);
  const bool is_ample = occupied(device) + card.releasing + ample <= card.left;
  const Bytes idle = is_ample && !lack ? 0_B : reclaimable(job, device, Donors::any_unguaranteed);
  if (lack > idle) return Prospect::full;
  // A launcher's process is asked again when it joins, and can load its libraries until then.
  if (!start.launcher && would_break_turns(job, device)) return Prospect::taken;

  // A context may be larger than the last one, so the headroom is made whole first if it can be.
  const bool by_reclaim = idle && occupied(device) + ample > card.left;
  return !is_ample && (by_reclaim || card.releasing) ? Prospect::clearing : Prospect::room;
}

// A context stays for as long as its job queues. It must leave every job that takes turns the room
// for its peak, with the others at their floors.
bool Arbiter::would_break_turns(JobId job, DeviceId device) const {
  const DeviceState& here = state(device);
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes capacity = capacity_after(device, here.card.context);
  if (capacity == totals.capacity) return false;
  // Turns that run side by side need their claims at the same time.
  if (here.running.size() > 1 && totals.charged > capacity) return true;

  // Its own peak must not depend on the end of jobs that may be queued behind it.
  const Bytes own_peak = std::min(ledger_.allowance(job, device).peak, totals.capacity);
  if (own_peak > capacity && would_queue(job, device)) return true;

  Bytes floors;
  for (const JobId holder : totals.holders) floors += floor_of(holder, device);
  // A job that has just come will show its peak with its first step. Another that takes turns loses
  // little by waiting for that, since it could only queue.
  const auto is_new = [&](ClientId client, Duration time) {
    const auto arrival = here.arrivals.find(client);
    return terms(job).turns != Turns::none && arrival != here.arrivals.end() &&
           now_ < arrival->second + time;
  };
  const auto is_broken = [&](ClientId client, Duration new_for) {
    const JobId other = ledger_.client(client).job;
    if (other == job || terms(other).turns == Turns::none) return false;
    Bytes peak = pace(client).high;
    if (pace(client).steps == 0) {
      const bool declared = terms(other).turns == Turns::declared;
      peak = declared || is_new(client, new_for) ? full_claim(client, device) : 0_B;
    } else if (learning(client) && is_new(client, new_for)) {
      // An optimizer's state comes at the end of the first step, and so adds to the second.
      peak = std::min(with_margin(peak), full_claim(client, device));
    }
    // One that holds nothing can wait for the others to end.
    const bool resident = !!ledger_.job_on(other, device).held;
    return peak + (resident ? floors - floor_of(other, device) : 0_B) > capacity;
  };
  const auto is_at_work_and_broken = [&](ClientId client) {
    return is_broken(client, start_patience);
  };
  const auto holds_and_is_broken = [&](JobId holder) {
    return std::ranges::any_of(ledger_.job(holder).clients, is_at_work_and_broken);
  };
  return std::ranges::any_of(totals.holders, holds_and_is_broken) ||
         std::ranges::any_of(here.waiters, is_at_work_and_broken, &Waiter::client) ||
         std::ranges::any_of(here.arrivals, [&](const auto& each) {
           return is_broken(each.first, 2 * turn_length);
         });
}

// A job that takes turns is sure to need a GPU, and queues for as long as others may yet end. But
// not one with a charge, which those others could be waiting for.
bool Arbiter::would_queue(JobId job, DeviceId device) const {
  const auto is_charged = [](const JobOnDevice& on_device) { return !!on_device.charge(); };
  if (terms(job).turns == Turns::none ||
      std::ranges::any_of(ledger_.job(job).on_devices, is_charged)) {
    return false;
  }
  const DeviceState& here = state(device);
  const auto job_of = [&](ClientId client) { return ledger_.client(client).job; };
  const auto is_other = [&](JobId other) { return other != job && !terms(other).named; };
  return std::ranges::any_of(ledger_.device(device).holders, is_other) ||
         std::ranges::any_of(here.waiters, is_other, &Waiter::job) ||
         std::ranges::any_of(here.berths, is_other,
                             [&](const Berth& each) { return job_of(each.client); }) ||
         std::ranges::any_of(here.arrivals, is_other,
                             [&](const auto& each) { return job_of(each.first); });
}

}  // namespace vrampool
