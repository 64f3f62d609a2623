// Whose idle chunks can be had, and asking for them.
#include "daemon/policy/arbiter.hpp"

namespace vrampool {
namespace {

// A client that takes longer than this is stopped, or has busy streams. Others are asked as well.
constexpr Duration prompt_answer = 50ms;
// A growing job will soon ask again, so each reclaim takes this share of the pool beyond the need.
constexpr uint64_t extra_share = 32;

}  // namespace

bool Arbiter::ignores_reclaim(ClientId client, TimePoint now) const {
  return std::ranges::any_of(clients_.at(client).holdings, [&](const Holding& holding) {
    return holding.asked_at && now >= *holding.asked_at + reclaim_patience;
  });
}

Bytes Arbiter::idle(ClientId client, DeviceId device) const {
  const ClientState& known = clients_.at(client);
  const Holding& holding = known.holdings[number(device)];
  if (!known.present || now_ < holding.doubted_until ||
      (holding.asked_at && now_ >= *holding.asked_at + reclaim_patience)) {
    return 0_B;
  }
  // Chunks on their way back are no longer in the hint.
  return std::min(std::max(holding.idle, holding.expected), ledger_.held(client, device));
}

Bytes Arbiter::idle(JobId job, DeviceId device) const {
  Bytes sum;
  for (const ClientId client : ledger_.job(job).clients) sum += idle(client, device);
  return sum;
}

// What `job` would gain from the idle chunks of `donor`. Those under another job's guarantee or
// claim would stay charged to it.
Bytes Arbiter::to_give(JobId donor, JobId job, DeviceId device, Donors donors) const {
  const JobOnDevice& on_device = ledger_.job_on(donor, device);
  if (donors == Donors::any_unguaranteed) {
    return std::min(idle(donor, device), on_device.held - on_device.guarantee);
  }
  if (donor == job) return donors == Donors::other_jobs ? 0_B : idle(job, device);
  if (donors == Donors::same_job ||
      (donors == Donors::same_user && ledger_.job(donor).user != ledger_.job(job).user)) {
    return 0_B;
  }
  return std::min(idle(donor, device), on_device.held - on_device.promised());
}

Bytes Arbiter::reclaimable(JobId job, DeviceId device, Donors donors) {
  if (donors == Donors::all || donors == Donors::other_jobs) {
    return slack_beside(job, device).by_reclaim + to_give(job, job, device, donors);
  }
  Bytes sum;
  for (const JobId donor : ledger_.device(device).holders)
    sum += to_give(donor, job, device, donors);
  return sum;
}

// What the job would be charged with no idle chunk and no turn.
Bytes Arbiter::floor_of(JobId job, DeviceId device) const {
  const JobOnDevice& on_device = ledger_.job_on(job, device);
  Bytes floor = on_device.held - idle(job, device);
  for (const ClientId client : ledger_.job(job).clients) {
    const ClientState& known = clients_.at(client);
    if (known.turn == device && known.pace.steps != 0) floor = std::min(floor, known.pace.floor);
  }
  return std::max(floor, on_device.guarantee);
}

Arbiter::Slack Arbiter::slack_of(JobId job, DeviceId device) const {
  const JobOnDevice& on_device = ledger_.job_on(job, device);
  return {.by_reclaim = std::min(idle(job, device), on_device.held - on_device.promised()),
          .by_yield = on_device.charge() - floor_of(job, device)};
}

Arbiter::Slack Arbiter::slack_beside(JobId job, DeviceId device) {
  std::optional<Slack>& all = state(device).round.slack;
  if (!all) {
    all.emplace();
    for (const JobId holder : ledger_.device(device).holders) {
      const Slack one = slack_of(holder, device);
      all->by_reclaim += one.by_reclaim;
      all->by_yield += one.by_yield;
    }
  }
  const Slack own = slack_of(job, device);
  return {all->by_reclaim - own.by_reclaim, all->by_yield - own.by_yield};
}

void Arbiter::reclaim(JobId job, DeviceId device, Donors donors, Bytes bytes) {
  struct Offer {
    bool stranger;
    int priority;
    Bytes bytes;
    ClientId client;
  };
  std::vector<Offer> offers;
  for (const JobId donor : ledger_.device(device).holders) {
    Bytes left = to_give(donor, job, device, donors);
    for (const ClientId client : ledger_.job(donor).clients) {
      const Holding& holding = clients_.at(client).holdings[number(device)];
      const Bytes offered = std::min(left, idle(client, device));
      left -= offered;
      if (!holding.asked_at) {
        if (offered) offers.push_back({donor != job, terms(donor).priority, offered, client});
      } else if (now_ < *holding.asked_at + prompt_answer) {
        bytes -= offered;
      }
    }
  }
  // The job's own clients, then the lowest priority, then whoever has most.
  std::sort(offers.begin(), offers.end(), [](const Offer& a, const Offer& b) {
    return std::tie(a.stranger, a.priority, b.bytes, a.client) <
           std::tie(b.stranger, b.priority, a.bytes, b.client);
  });
  for (const Offer& offer : offers) {
    if (!bytes) return;
    const Bytes asked = std::min(offer.bytes, bytes + ledger_.device(device).size / extra_share);
    bytes -= asked;
    Holding& holding = clients_.at(offer.client).holdings[number(device)];
    holding.asked_at = now_;
    holding.expected = asked;
    if (donors == Donors::any_unguaranteed) {
      holding.former = std::max(holding.former, ledger_.held(offer.client, device));
    }
    actions_.emplace_back(action::Reclaim{offer.client, device, asked});
  }
}

}  // namespace vrampool
