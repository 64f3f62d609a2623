#include "daemon/policy/reclaimer.hpp"

namespace vrampool::policy {
namespace {

// A client that takes longer than this is stopped, or has busy streams. Others are asked as well.
constexpr Duration prompt_answer = 50ms;
// No segment is dropped in its place until then. That leaves time to drop one for a request that
// waits only for reclaim_patience.
constexpr Duration patience_before_drop = reclaim_patience / 2;
constexpr Duration doubt = 100ms;
// A growing job will soon ask again, so each reclaim takes this share of the pool beyond the need.
constexpr uint64_t extra_share = 32;

}  // namespace

void Reclaimer::reset_client(ClientId client) {
  clients_[client].assign(ledger_.device_count(), {});
}

void Reclaimer::on_return(ClientId client, DeviceId device, Bytes bytes) {
  Donor& known = donor(client, device);
  known.hint = known.hint.beyond(bytes);
  if (!known.asking) return;
  known.asking->expected = known.asking->expected.beyond(bytes);
  known.asking->returned += bytes;
  ledger_.count(ledger_.job_of(client), device,
                [&](Activity& activity) { activity.reclaimed += bytes; });
}

void Reclaimer::on_reclaimed(ClientId client, DeviceId device, TimePoint now) {
  Donor& known = donor(client, device);
  if (!known.asking) return;
  known.doubted_until = known.asking->returned ? now : now + doubt;
  known.asking.reset();
}

bool Reclaimer::ignores_reclaim(ClientId client, TimePoint now) const {
  return std::ranges::any_of(clients_.at(client),
                             [&](const Donor& each) { return each.ignores(now); });
}

Bytes Reclaimer::idle(ClientId client, const Round& round) const {
  const Donor& known = donor(client, round.device);
  const ClientAccount& account = ledger_.client(client);
  if (!account.present || round.now < known.doubted_until || known.ignores(round.now)) return 0_B;
  // Chunks on their way back are no longer in the hint.
  const Bytes expected = known.asking ? known.asking->expected : 0_B;
  return std::min(std::max(known.hint, expected), account.held[number(round.device)]);
}

Bytes Reclaimer::idle(JobId job, const Round& round) const {
  const JobAccount& account = ledger_.job(job);
  if (account.cached_since) return ledger_.job_on(job, round.device).held;
  Bytes sum;
  for (const ClientId client : account.clients) sum += idle(client, round);
  return sum;
}

// Idle chunks under a job's guarantee or claim would stay charged to it.
Bytes Reclaimer::idle_beyond_promise(JobId job, const Round& round) const {
  const JobOnDevice& own = ledger_.job_on(job, round.device);
  return std::min(idle(job, round), own.held.beyond(own.promised()));
}

// What `job` would gain from the idle chunks of `giver`.
Bytes Reclaimer::to_give(JobId giver, JobId job, Donors donors, const Round& round) const {
  if (donors == Donors::processes || donors == Donors::caches) {
    if (ledger_.job(giver).cached_since.has_value() != (donors == Donors::caches)) return 0_B;
    donors = Donors::any_unguaranteed;
  }
  if (donors == Donors::any_unguaranteed) {
    const JobOnDevice& theirs = ledger_.job_on(giver, round.device);
    return std::min(idle(giver, round), theirs.held.beyond(theirs.guarantee));
  }
  if (donors == Donors::unclaimed) {
    if (giver == job) return 0_B;
    const JobOnDevice& theirs = ledger_.job_on(giver, round.device);
    return std::min(idle_beyond_promise(giver, round), theirs.held.beyond(theirs.courtesy_claim));
  }
  if (giver == job) return donors == Donors::other_jobs ? 0_B : idle(job, round);
  if (donors == Donors::same_job ||
      (donors == Donors::same_user && ledger_.job(giver).user != ledger_.job(job).user)) {
    return 0_B;
  }
  return idle_beyond_promise(giver, round);
}

Bytes Reclaimer::reclaimable(JobId job, Donors donors, Round& round) const {
  const std::set<JobId>& holders = ledger_.device(round.device).holders;
  if (donors != Donors::all && donors != Donors::other_jobs) {
    Bytes sum;
    for (const JobId giver : holders) sum += to_give(giver, job, donors, round);
    return sum;
  }
  std::optional<Bytes>& of_all = round.sums.by_reclaim;
  if (!of_all) {
    of_all = 0_B;
    for (const JobId giver : holders) *of_all += idle_beyond_promise(giver, round);
  }
  return *of_all - idle_beyond_promise(job, round) + to_give(job, job, donors, round);
}

bool Reclaimer::reclaim(JobId job, Donors donors, Bytes bytes, const Round& round) {
  struct Offer {
    bool stranger;
    int priority;
    Bytes bytes;
    ClientId client;
  };
  const DeviceId device = round.device;
  std::vector<Offer> offers;
  Bytes hoped_for;
  for (const JobId giver : ledger_.device(device).holders) {
    if (ledger_.job(giver).cached_since) continue;
    const int priority = ledger_.terms(giver).priority;
    Bytes left = to_give(giver, job, donors, round);
    for (const ClientId client : ledger_.job(giver).clients) {
      const std::optional<Asking>& asking = donor(client, device).asking;
      const Bytes offered = std::min(left, idle(client, round));
      left -= offered;
      if (!asking) {
        if (offered) offers.push_back({giver != job, priority, offered, client});
        hoped_for += offered;
      } else if (round.now < asking->since + prompt_answer) {
        bytes = bytes.beyond(offered);
      } else if (round.now < asking->since + patience_before_drop) {
        hoped_for += offered;
      }
    }
  }
  if (bytes > hoped_for) bytes = bytes.beyond(drop_caches(job, donors, bytes - hoped_for, round));
  if (!bytes || offers.empty()) return false;

  // The job's own clients, then the lowest priority, then whoever has most.
  std::sort(offers.begin(), offers.end(), [](const Offer& a, const Offer& b) {
    return std::tie(a.stranger, a.priority, b.bytes, a.client) <
           std::tie(b.stranger, b.priority, a.bytes, b.client);
  });
  for (const Offer& offer : offers) {
    const Bytes asked = std::min(offer.bytes, bytes + ledger_.device(device).size / extra_share);
    Donor& known = donor(offer.client, device);
    known.asking = Asking{.since = round.now, .expected = asked};
    if (donors == Donors::any_unguaranteed || donors == Donors::processes) {
      known.held_before = std::max(known.held_before, ledger_.held(offer.client, device));
    }
    actions_.emplace_back(action::Reclaim{offer.client, device, asked});
    if (asked >= bytes) break;
    bytes -= asked;
  }
  return true;
}

Bytes Reclaimer::drop_caches(JobId job, Donors donors, Bytes bytes, const Round& round) {
  const DeviceAccount& totals = ledger_.device(round.device);
  // The driver is slow to free a dropped segment, and the next must not go for that.
  if (donors != Donors::same_user && !totals.card.overdue) {
    const bool for_the_card = donors == Donors::any_unguaranteed;
    bytes = bytes.beyond(for_the_card ? totals.card.returning : totals.returning());
  }
  Bytes dropped;
  std::vector<std::pair<TimePoint, JobId>> caches;
  for (const JobId giver : totals.holders) {
    const std::optional<TimePoint>& since = ledger_.job(giver).cached_since;
    if (!since || !to_give(giver, job, donors, round)) continue;
    if (is_dropped(giver)) {
      dropped += idle(giver, round);
    } else {
      caches.emplace_back(*since, giver);
    }
  }
  std::ranges::sort(caches);
  for (const auto& [since, segment] : caches) {
    if (dropped >= bytes) break;
    actions_.emplace_back(action::Drop{segment, round.device});
    dropped += idle(segment, round);
  }
  return dropped;
}

bool Reclaimer::is_dropped(JobId segment) const {
  return std::ranges::any_of(actions_, [&](const Action& action) {
    const auto* drop = std::get_if<action::Drop>(&action);
    return drop != nullptr && drop->segment == segment;
  });
}

void Reclaimer::reclaim_in_order(JobId job, Donors donors, Bytes bytes, Round& round) {
  if (!round.reclaiming) reclaim(job, donors, bytes, round);
  round.reclaiming = round.hopeful = true;
}

}  // namespace vrampool::policy
