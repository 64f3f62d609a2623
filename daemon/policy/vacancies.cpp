#include "daemon/policy/vacancies.hpp"

#include <algorithm>

namespace vrampool::policy {

Vacancies::Vacancies(const Survey& survey, const std::multiset<JobId>& outers,
                     bool spare_whole_gpus)
    : survey_(survey),
      outers_(outers),
      spare_whole_gpus_(spare_whole_gpus),
      devices_(device_ids(survey.sites.size())),
      kept_(devices_.size()) {
  for (const bool is_inner : {false, true}) {
    Loads& loads = loads_[is_inner];
    loads.all.resize(devices_.size());
    for (const DeviceId device : devices_) {
      for (const Tenant& tenant : site(device).tenants) {
        std::vector<Load>& of_user = loads.by_user[tenant.user];
        of_user.resize(devices_.size());
        add(of_user[number(device)], tenant, device, is_inner);
        add(loads.all[number(device)], tenant, device, is_inner);
      }
    }
  }
}

// An inner job is held up by nothing that may be waiting for an inner job: neither by the seat of
// an outer one, nor by a queued guarantee.
void Vacancies::add(Load& load, const Tenant& tenant, DeviceId device, bool is_inner) const {
  if (is_inner && tenant.queued) return;
  load.guaranteed += tenant.guarantee;
  if (is_inner && outers_.contains(tenant.job)) {
    load.bytes += tenant.own;
    load.of_outers += tenant.own;
    ++load.outers;
    return;
  }
  load.bytes += std::max(tenant.own, std::min(tenant.seat, site(device).size));
  load.contexts_to_come += tenant.awaits_context ? 1 : 0;
  load.busy += tenant.dormant || tenant.queued ? 0 : 1;
}

Bytes Vacancies::held_by(uid_t user) const {
  const auto& by_user = loads_[false].by_user;
  const auto loads = by_user.find(user);
  if (loads == by_user.end()) return 0_B;
  Bytes sum;
  for (const Load& load : loads->second) sum += load.bytes;
  return sum;
}

// ---- One GPU

Vacancies::View Vacancies::now(const Candidate& candidate, DeviceId device) const {
  const Loads& loads = loads_[candidate.is_inner()];
  const auto own = loads.by_user.find(candidate.user);
  return {site(device).usable, loads.all[number(device)],
          own != loads.by_user.end() ? own->second[number(device)] : Load{}};
}

// With those that are not sure to end while the candidate keeps others out. A job that came after
// it is waited for even if dormant, or a stream of such jobs could keep it out for ever.
Vacancies::View Vacancies::in_the_end(const Candidate& candidate, DeviceId device) const {
  const Site& here = site(device);
  View view{.usable = here.usable_later};
  for (const Tenant& tenant : here.tenants) {
    if (tenant.queued || outers_.contains(tenant.job) ||
        (tenant.dormant && tenant.since <= candidate.since)) {
      add(view.all, tenant, device, candidate.is_inner());
      if (tenant.user == candidate.user) add(view.of_user, tenant, device, candidate.is_inner());
    } else {
      // A placed program may have taken its room outside the pool.
      view.usable += here.context + tenant.seat;
    }
  }
  view.usable = std::min(view.usable, here.usable_at_best);
  return view;
}

// Beside its own context.
Bytes Vacancies::room(const View& view, DeviceId device) const {
  const Bytes contexts = site(device).context * (view.all.contexts_to_come + 1);
  return std::min(site(device).size, view.usable.beyond(contexts)).beyond(view.all.bytes);
}

bool Vacancies::has_room(const View& view, const Need& need, DeviceId device) const {
  const Site& here = site(device);
  if (!here.healthy) return false;
  if (view.all.busy != 0) return need.bytes <= room(view, device);
  // A job that is alone may have all there is. Its context then comes out of the headroom.
  const Bytes all = std::min(here.size, view.usable).beyond(view.all.bytes);
  if (need.bytes != whole_gpu) return need.bytes <= all;
  const Bytes whole = std::min(here.size, here.usable_at_best).beyond(view.all.of_outers);
  return all && all >= nearly_all_of(whole).beyond(here.context * view.all.outers);
}

// Nobody who has a cap on a GPU needs the whole of it. They may need the whole of the cap, which is
// then whole in the same sense.
bool Vacancies::is_under_caps(const View& view, const Need& need) {
  const Load& own = view.of_user;
  if (need.guarantee && own.guaranteed + need.guarantee > need.user_guarantee) return false;
  const Bytes left = need.user_limit.beyond(own.bytes);
  if (need.bytes == whole_gpu || need.bytes <= left) return true;
  return need.bytes == need.user_limit && !need.guarantee && own.busy == 0 && left &&
         left >= nearly_all_of(need.user_limit.beyond(own.of_outers));
}

bool Vacancies::is_in_prospect(const Candidate& candidate, DeviceId device) const {
  const std::optional<Need>& need = candidate.needs[number(device)];
  if (!need) return false;
  const View view = in_the_end(candidate, device);
  return has_room(view, *need, device) && is_under_caps(view, *need);
}

// The earlier candidate that it would be in the way of.
std::optional<Ticket> Vacancies::keeper(const Candidate& candidate, View view,
                                        DeviceId device) const {
  const Kept& kept = kept_[number(device)];
  if (const auto own = kept.capped.find(candidate.user); own != kept.capped.end()) {
    return own->second;
  }
  view.all.bytes += kept.load.bytes;
  view.all.contexts_to_come += kept.load.contexts_to_come;
  view.all.busy += kept.load.busy;
  if (has_room(view, *candidate.needs[number(device)], device)) return std::nullopt;
  return kept.first;
}

// Of GPUs that are otherwise alike, a known need takes the tightest, and an unknown one the
// largest.
Vacancies::Option Vacancies::rank(const View& view, const Need& need, DeviceId device) const {
  const Bytes free = room(view, device);
  if (need.bytes == whole_gpu) return {{(max_size - free).count()}, device};
  return {{need.bytes > free, spare_whole_gpus_ && view.all.busy == 0, view.all.busy, free.count()},
          device};
}

// ---- Several

bool Vacancies::is_in_prospect(const Candidate& candidate) const {
  size_t found = 0;
  return !survey_.sated.contains({candidate.user, candidate.is_inner()}) &&
         std::ranges::any_of(devices_, [&](DeviceId device) {
           return is_in_prospect(candidate, device) && ++found == candidate.gpus;
         });
}

std::vector<DeviceId> Vacancies::choose(const Candidate& candidate, Obstacle& obstacle) const {
  obstacle = {.reason = QueueReason::cap};
  if (survey_.sated.contains({candidate.user, candidate.is_inner()})) return {};
  std::vector<Option> options;
  // By QueueReason: how many GPUs it cannot have for that, and the one with the most room.
  std::array<size_t, queue_reason_names.size()> counts{};
  std::array<Obstacle, queue_reason_names.size()> nearest;
  for (const DeviceId device : devices_) {
    const std::optional<Need>& need = candidate.needs[number(device)];
    if (!need) continue;
    const View view = now(candidate, device);
    Obstacle here{QueueReason::room, device, site(device).healthy ? room(view, device) : 0_B};
    if (has_room(view, *need, device)) {
      if (!is_under_caps(view, *need)) {
        here.reason = QueueReason::cap;
      } else if (const auto ahead = keeper(candidate, view, device)) {
        here = {QueueReason::order, device, here.room, *ahead};
      } else {
        options.push_back(rank(view, *need, device));
        continue;
      }
    }
    const size_t kind = number(here.reason);
    if (counts[kind]++ == 0 || here.room > nearest[kind].room) nearest[kind] = here;
  }
  if (options.size() >= candidate.gpus) return best_of(std::move(options), candidate.gpus);

  size_t could_have = options.size();
  for (const QueueReason reason : {QueueReason::order, QueueReason::cap, QueueReason::room}) {
    if (counts[number(reason)] != 0) obstacle = nearest[number(reason)];
    could_have += counts[number(reason)];
    if (could_have >= candidate.gpus) break;
  }
  return {};
}

void Vacancies::keep_for(const Candidate& candidate, bool overdue) {
  std::vector<Option> options;
  for (const DeviceId device : devices_) {
    if (!is_in_prospect(candidate, device)) continue;
    const View view = now(candidate, device);
    const Need& need = *candidate.needs[number(device)];
    const Bytes missing = std::min(need.bytes, site(device).size).beyond(room(view, device));
    options.push_back({{!has_room(view, need, device), missing.count(), view.all.busy}, device});
  }
  const size_t count = overdue ? options.size() : candidate.gpus;
  // While its user's cap holds it up, room that is kept for it would be of use to nobody.
  const auto is_capped = [&](DeviceId device) {
    return !is_under_caps(now(candidate, device), *candidate.needs[number(device)]);
  };
  const bool waits_for_cap =
      options.size() - std::ranges::count_if(options, is_capped, &Option::device) < candidate.gpus;
  if (!waits_for_cap && !overdue) {
    std::erase_if(options, [&](const Option& option) { return is_capped(option.device); });
  }
  for (const DeviceId device : best_of(std::move(options), count)) {
    Kept& kept = kept_[number(device)];
    if (waits_for_cap || is_capped(device)) {
      kept.capped.try_emplace(candidate.user, candidate.ticket);
      continue;
    }
    if (kept.load.busy == 0) kept.first = candidate.ticket;
    const Tenant to_be{.seat = candidate.needs[number(device)]->bytes, .awaits_context = true};
    add(kept.load, to_be, device, /*is_inner=*/false);
  }
}

// The best that all reach each other, or else the best.
std::vector<DeviceId> Vacancies::best_of(std::vector<Option> options, size_t count) const {
  std::ranges::sort(options);
  std::vector<DeviceId> chosen;
  for (auto first = options.begin(); first != options.end() && chosen.size() != count; ++first) {
    chosen.clear();
    uint32_t reached = UINT32_MAX;
    for (auto each = first; each != options.end() && chosen.size() != count; ++each) {
      if ((reached >> number(each->device) & 1) == 0) continue;
      chosen.push_back(each->device);
      reached &= site(each->device).links;
    }
  }
  if (chosen.size() != count) {
    chosen.clear();
    for (size_t index = 0; index < count; ++index) chosen.push_back(options[index].device);
  }
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace vrampool::policy
