#include "daemon/queue/surveyor.hpp"

#include "base/text.hpp"
#include "daemon/queue/needs.hpp"
#include "daemon/system/limits.hpp"

namespace vrampool {
namespace {

// A job that has allocated within this time is about to need its peak again. The idle chunks of any
// other are there for the taking.
constexpr Duration longest_pause = 10s;

}  // namespace

Survey Surveyor::survey(const std::vector<const Booking*>& bookings, const std::set<uid_t>& queued,
                        TimePoint now) const {
  Survey survey;
  for (const DeviceId device : ledger_.devices()) survey.sites.push_back(site_of(device, now));
  std::map<std::pair<uid_t, bool>, size_t> placed;
  std::array<size_t, 2> all_placed{};
  const auto count = [&](uid_t uid, bool is_inner) {
    ++placed[{uid, is_inner}];
    ++all_placed[is_inner];
  };
  for (const auto& [id, job] : roster_.jobs()) {
    if (!job.seats.empty()) count(job.user.uid, !job.outer.empty());
    for (const DeviceId device : ledger_.devices()) {
      if (const auto tenant = tenant_of(job, device, now)) {
        survey.sites[number(device)].tenants.push_back(*tenant);
      }
    }
  }
  for (const Booking* booking : bookings) {
    count(booking->user.uid, booking->is_inner);
    for (const auto& [device, need] : booking->seats) {
      survey.sites[number(device)].tenants.push_back(
          {.user = booking->user.uid,
           .seat = need,
           .guarantee = std::min(need, booking->guarantee),
           .awaits_context = true,
           .since = booking->since});
    }
  }
  for (const uid_t uid : queued) {
    for (const bool is_inner : {false, true}) {
      if (placed[{uid, is_inner}] >= max_placed_per_user || all_placed[is_inner] >= max_placed) {
        survey.sated.emplace(uid, is_inner);
      }
    }
  }
  return survey;
}

// With the tenants that are no running jobs.
Site Surveyor::site_of(DeviceId device, TimePoint now) const {
  const DeviceAccount& account = ledger_.device(device);
  const DeviceList::Entry& entry = roster_.devices()[device];
  const Card& card = account.card;
  Site site{.size = account.size,
            .usable = card.usable(),
            .usable_later = card.usable() + (card.overdue ? 0_B : card.returning),
            .usable_at_best = std::max(entry.whole, card.usable()),
            .context = card.context,
            .healthy = !devices_[device].is_shunned(now),
            .links = entry.links};
  for (const JobId holder : account.holders) {
    if (!ledger_.terms(holder).named || ledger_.job(holder).cached_since) continue;
    site.tenants.push_back({.job = holder,
                            .user = ledger_.job(holder).user,
                            .own = ledger_.job_on(holder, device).held,
                            .dormant = true});
  }
  const std::optional<Admission>& next = arbiter_.next_admission(device);
  if (next && !roster_.job(next->job).seats.contains(device)) {
    site.tenants.push_back(
        {.job = next->job,
         .user = ledger_.job(next->job).user,
         .own = next->guarantee(device).beyond(ledger_.job_on(next->job, device).charge()),
         .awaits_context = true,
         .queued = true,
         .since = next->since});
  }
  return site;
}

std::optional<Tenant> Surveyor::tenant_of(const Job& job, DeviceId device, TimePoint now) const {
  const JobAccount& account = ledger_.job(job.id);
  const JobOnDevice& there = account.on_devices[number(device)];
  const auto seat = seat_of(job, ledger_, device);
  if (!seat && !there.charge() && !there.peak.get()) return std::nullopt;

  bool has_context = !!there.most_held;
  Bytes idle;
  for (const ClientId id : account.clients) {
    const Client& client = roster_.client(id);
    const auto seen = client.devices.find(device);
    if (seen == client.devices.end()) continue;
    has_context |= seen->second.has_context;
    if (client.session && !arbiter_.ignores_reclaim(id, now)) {
      idle += std::min(seen->second.sample.usage.idle, ledger_.held(id, device));
    }
  }
  const Duration inactive = now - job.active_at;
  // Nothing is known of the work of a placed program that does not use the pool.
  const bool may_work_outside = seat && !roster_.uses_memory(job) &&
                                ledger_.device(device).card.foreign >= assumed_context / 4;
  Tenant tenant{.job = job.id,
                .user = job.user.uid,
                .own = inactive < longest_pause ? std::max(there.charge(), there.peak.get())
                                                : std::max(there.promised(), there.held - idle),
                .seat = seat.value_or(0_B),
                .guarantee = there.guarantee,
                .awaits_context = !has_context,
                .dormant = inactive >= long_inactive && !may_work_outside,
                .since = job.began};
  return tenant.own || seat ? std::optional{tenant} : std::nullopt;
}

std::vector<std::string> Surveyor::largest_tenants(
    const Survey& survey, const std::vector<const Booking*>& bookings) const {
  std::vector<std::string> clauses;
  for (const DeviceId device : ledger_.devices()) {
    const Site& site = survey.sites[number(device)];
    const auto size_of = [&](const Tenant& each) {
      return std::max(each.own, std::min(each.seat, site.size));
    };
    const auto largest = std::ranges::max_element(site.tenants, {}, size_of);
    const Bytes outside = ledger_.device(device).card.outside;
    if (!site.healthy) {
      clauses.emplace_back("its driver is failing");
    } else if (largest == site.tenants.end() || size_of(*largest) < outside) {
      clauses.push_back(text("{} is in use outside the pool{}", outside, outsider_on(device)));
    } else {
      clauses.push_back(text(
          "{} {} {}{}", name_of(*largest, device, bookings),
          largest->queued ? "is queued for a guarantee of" : "has", size_of(*largest),
          site.tenants.size() > 1 ? text(", and shares it with {} more", site.tenants.size() - 1)
                                  : ""));
    }
  }
  return clauses;
}

std::string Surveyor::name_of(const Tenant& tenant, DeviceId device,
                              const std::vector<const Booking*>& bookings) const {
  const std::string user = roster_.user_of(tenant.user).name;
  if (roster_.jobs().contains(tenant.job)) {
    return text("job {} of {}", quote(roster_.job(tenant.job).name), user);
  }
  for (const Booking* booking : bookings) {
    if (booking->since == tenant.since && booking->seats.contains(device)) {
      return text("job {} of {}", quote(booking->name), user);
    }
  }
  return "a named segment of " + user;
}

std::string Surveyor::outsider_on(DeviceId device) const {
  const std::vector<Outsider>& processes = devices_[device].processes();
  if (processes.empty()) return {};
  const Outsider& largest = processes.front();
  return text(", most by process {}{}", largest.process.pid,
              largest.name.empty() ? "" : " " + quote(largest.name));
}

}  // namespace vrampool
