#include "daemon/report/blockers.hpp"

#include "base/text.hpp"
#include "daemon/jobs/pausable.hpp"

namespace vrampool {

std::string Blockers::name_of(JobId id) const {
  for (const auto& [key, segment] : catalog_.segments()) {
    if (segment.job != id) continue;
    return text("segment {} of {}", quote(segment.record.name), segment.owner.name);
  }
  const Job& job = roster_.job(id);
  return text("job {} of {}", quote(job.name), job.user.name);
}

std::string Blockers::largest_holder(DeviceId device, JobId except) const {
  std::pair<Bytes, JobId> largest;
  for (const JobId holder : ledger_.device(device).holders) {
    if (holder != except)
      largest = std::max(largest, {ledger_.job_on(holder, device).charge(), holder});
  }
  if (!largest.first)
    return text("The pool's capacity there is {}.", ledger_.device(device).capacity);
  return text("{} is free, and {} holds or has reserved the most, {}.",
              ledger_.device(device).free(), name_of(largest.second), largest.first);
}

std::string Blockers::guarantee_ahead(JobId job, DeviceId device, Bytes bytes) const {
  const Admission* ahead = arbiter_.guarantee_ahead_of(job, device, bytes);
  if (ahead == nullptr) return {};
  return text("{} came first, and is queued for a guarantee of {}", name_of(ahead->job),
              ahead->guarantee(device));
}

std::string Blockers::of(const Waiter& waiter) const {
  if (waiter.for_turn) return of_queued(waiter);
  const DeviceId device = waiter.device;
  const Bytes kept = arbiter_.kept(device);
  const std::string ahead = guarantee_ahead(waiter.blocked_job, device, waiter.bytes);
  return text("Waiting for {} on {}{}{}. {}{}", waiter.bytes, label_of(device),
              ahead.empty() ? "" : ": ", ahead, largest_holder(device, waiter.job),
              kept ? text(" {} is kept for the contexts of jobs that are starting.", kept) : "");
}

std::string Blockers::of_queued(const Waiter& waiter) const {
  const DeviceId device = waiter.device;
  if (const auto learner = arbiter_.learner_ahead_of(waiter, scheduler_.now())) {
    return text("Queued for a turn on {}, behind {}, whose peak is not known yet.",
                label_of(device), name_of(ledger_.job_of(*learner)));
  }
  std::set<ClientId> running = arbiter_.turn_holders(device);
  running.erase(waiter.client);
  if (running.empty()) {
    return text("Queued for a turn on {}, until its peak fits. {}", label_of(device),
                largest_holder(device, waiter.job));
  }
  return text("Queued for a turn on {}, behind {}{}.", label_of(device),
              name_of(ledger_.client(*running.begin()).job),
              running.size() > 1 ? text(" and {} more", running.size() - 1) : "");
}

std::string Blockers::of(const Job& job) const {
  const Bytes moved = host_bytes(job, roster_, ledger_);
  Bytes pinned;
  for (const Client* client : gated_clients(job, roster_, ledger_)) {
    for (const auto& [device, bytes] : client->slumber->pinned) pinned += bytes;
  }
  Bytes counted;
  for (const JobOnDevice& there : ledger_.job(job.id).on_devices) counted += there.credit;
  Bytes named;
  for (const auto& [id, segment] : catalog_.segments()) {
    const auto is_its = [&](const auto& each) { return ledger_.job_of(each.first) == job.id; };
    if (std::ranges::none_of(segment.attachments, is_its)) continue;
    for (const Bytes held : ledger_.client(segment.account).held) named += held;
  }
  std::string stays;
  for (const auto& [bytes, kind] : {std::pair{counted, "counted"},
                                    {pinned, "lent or exported"},
                                    {named, "in named segments"}}) {
    if (bytes) stays += text("{}{} {}", stays.empty() ? " What cannot move: " : ", ", bytes, kind);
  }

  const Slumber& slumber = job.slumber;
  const auto wake = std::ranges::find(arbiter_.wakes().queue(), job.id, &Wake::job);
  const std::string next = wake != arbiter_.wakes().queue().end()    ? of(*wake)
                           : slumber.phase == Slumber::Phase::waking ? "It is waking."
                           : slumber.held ? "It stays so until `vrampool resume`."
                                          : "Its next GPU call wakes it.";
  return text("Paused {}, with {} in host memory.{}{} {}{}{}", slumber.figures.reason, moved, stays,
              stays.empty() ? "" : ".", next, slumber.trouble.empty() ? "" : " ", slumber.trouble);
}

std::string Blockers::of(const Wake& wake) const {
  for (const DeviceId device : devices_.list().ids()) {
    const Bytes need = arbiter_.wakes().need(wake, device);
    if (!need) continue;
    const DeviceAccount& totals = ledger_.device(device);
    if (const Bytes away = wake.away[number(device)]; away > totals.capacity + totals.overdraft()) {
      return text(
          "To wake, it needs {} on {}, where CUDA contexts and programs outside the pool leave "
          "only {}. End one of those processes.",
          away, label_of(device), totals.capacity + totals.overdraft());
    }
    if (ledger_.shortfall_of_growth(wake.job, device, need)) {
      return text("To wake, it waits for {} on {}. {}", need, label_of(device),
                  largest_holder(device, wake.job));
    }
    if (need > ledger_.under_user_cap(wake.job, device)) {
      return text("To wake, it waits for {} under its user's cap of {} on {}.", need,
                  ledger_.allowance(wake.job, device).user_limit, label_of(device));
    }
  }
  return "It is next to wake.";
}

std::string Blockers::of(const Waits::Wait& wait) const {
  return waits_.reason(catalog_.segments().at(wait.segment));
}

std::string Blockers::of(const Start& start) const {
  const DeviceId device = start.devices.front();
  return text("Waiting for room for a CUDA context of about {} on {}{}{}. {}",
              devices_[device].card(scheduler_.now()).context, label_of(device),
              start.devices.size() > 1 ? " or another of its GPUs" : "",
              start.behind_turns ? ", beside the peaks of the jobs that take turns" : "",
              largest_holder(device, ledger_.client(start.client).job));
}

std::pair<DeviceId, std::string> Blockers::obstacle(const Admission& admission) const {
  DeviceId last{};
  for (const DeviceId device : devices_.list().ids()) {
    const Allowance& wanted = admission.terms.devices[number(device)];
    const Bytes rise = wanted.guarantee.beyond(ledger_.job_on(admission.job, device).guarantee);
    if (!rise) continue;
    if (const Bytes missing = ledger_.shortfall(admission.job, device, wanted.guarantee)) {
      return {device, text("the pool is short of {}", missing)};
    }
    const UserAccount user = ledger_.user(ledger_.job(admission.job).user, device);
    if (user.guaranteed + rise > wanted.user_guarantee || user.charged + rise > wanted.user_limit) {
      return {device, text("with the user's other jobs, it is past the user's cap of {}",
                           std::min(wanted.user_guarantee, wanted.user_limit))};
    }
    last = device;
  }
  return {last, "an earlier guarantee comes first"};
}

std::string Blockers::of(const Admission& admission) const {
  const auto [device, reason] = obstacle(admission);
  return text("Waiting for a guarantee of {} on {}: {}. {}", admission.guarantee(device),
              label_of(device), reason, largest_holder(device, admission.job));
}

void Blockers::remind(const Tickets& tickets, TimePoint now) {
  const auto tell = [&](const auto& request, bool for_turn) {
    const Reply& reply = tickets.reply(request.ticket);
    if (now >= reply.reminder_due()) reply.remind(now, of(request), for_turn);
  };
  for (const DeviceId device : devices_.list().ids()) {
    for (const Waiter& each : arbiter_.waiters(device)) tell(each, each.for_turn);
  }
  for (const Waiter& each : arbiter_.parked()) {
    const Reply& reply = tickets.reply(each.ticket);
    if (now >= reply.reminder_due()) reply.remind(now, of(roster_.job(each.blocked_job)));
  }
  for (const Start& each : arbiter_.starts()) tell(each, /*for_turn=*/false);
  const std::vector<Admission>& admissions = arbiter_.admissions();
  if (std::exchange(admissions_seen_, admissions.size()) == admissions.size() &&
      now < admissions_due_) {
    return;
  }
  admissions_due_ = now + 1s;
  for (const Admission& each : admissions) tell(each, /*for_turn=*/false);
}

}  // namespace vrampool
