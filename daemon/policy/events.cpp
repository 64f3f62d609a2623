// What the server tells the arbiter. Decisions wait for decide().
#include "daemon/policy/arbiter.hpp"

namespace vrampool {
namespace {

constexpr Duration doubt = 100ms;

}  // namespace

Arbiter::Arbiter(const std::vector<Bytes>& device_sizes)
    : device_ids_(device_ids(device_sizes.size())),
      ledger_(device_sizes),
      devices_(device_sizes.size()) {}

void Arbiter::set_capacity(DeviceId device, Bytes size, Bytes capacity) {
  const bool fell = capacity < ledger_.device(device).capacity;
  ledger_.set_capacity(device, size, capacity);
  if (!fell) return;
  // The youngest claim gives way first, so that the oldest may stay whole.
  const std::set<ClientId>& running = state(device).running;
  for (auto client = running.rbegin(); client != running.rend(); ++client) {
    const JobId job = ledger_.client(*client).job;
    const Bytes excess = ledger_.device(device).charged - capacity;
    ledger_.set_claim(job, device, ledger_.job_on(job, device).claim - excess);
  }
}

void Arbiter::set_terms(JobId job, Terms terms) {
  const bool takes_turns = terms.turns != Turns::none;
  ledger_.set_terms(job, std::move(terms));
  for (const ClientId client : ledger_.job(job).clients) {
    if (!clients_.at(client).turn) continue;
    if (takes_turns) {
      fit_claim(client);
    } else {
      ask_to_yield(client, false);
      end_turn(client);
    }
  }
}

void Arbiter::remove_job(JobId job) {
  std::erase_if(admissions_, [&](const Admission& admission) { return admission.job == job; });
  ledger_.remove_job(job);
}

void Arbiter::add_client(ClientId client, JobId job) {
  ledger_.add_client(client, job);
  clients_[client].holdings.resize(devices_.size());
}

void Arbiter::set_present(ClientId client, bool present) {
  ClientState& known = clients_.at(client);
  known.present = present;
  known.holdings.assign(devices_.size(), {});
  known.yield_asked_at.reset();
  for (DeviceState& device : devices_) {
    std::erase_if(device.waiters, [&](const Waiter& waiter) { return waiter.client == client; });
    std::erase_if(device.berths, [&](const Berth& berth) { return berth.client == client; });
    device.arrivals.erase(client);
  }
  std::erase_if(starts_, [&](const Start& start) { return start.client == client; });
}

void Arbiter::remove_client(ClientId client) {
  set_present(client, false);
  end_turn(client);
  for (const DeviceId device : device_ids_) {
    if (ledger_.held(client, device)) state(device).rest = {};
  }
  ledger_.remove_client(client);
  clients_.erase(client);
}

void Arbiter::on_request(const Request& request, TimePoint since) {
  Waiter waiter{request};
  waiter.job = ledger_.client(request.client).job;
  waiter.since = since;
  state(request.device).waiters.push_back(waiter);
}

void Arbiter::on_admission(Admission admission) { admissions_.push_back(std::move(admission)); }

bool Arbiter::cancel(Ticket ticket, TimePoint now) {
  now_ = now;
  for (const DeviceState& device : devices_) {
    for (const Waiter& waiter : device.waiters) {
      if (waiter.ticket != ticket) continue;
      take(waiter);
      return true;
    }
  }
  const auto is_meant = [&](const auto& each) { return each.ticket == ticket; };
  return std::erase_if(admissions_, is_meant) + std::erase_if(starts_, is_meant) != 0;
}

void Arbiter::on_return(ClientId client, DeviceId device, Bytes bytes) {
  ledger_.set_held(client, device, ledger_.held(client, device) - bytes);
  Holding& holding = clients_.at(client).holdings[number(device)];
  holding.idle -= bytes;
  if (!holding.asked_at) return;
  holding.expected -= bytes;
  holding.returned += bytes;
  ledger_.count(ledger_.client(client).job, device,
                [&](Activity& activity) { activity.reclaimed += bytes; });
}

void Arbiter::on_reclaimed(ClientId client, DeviceId device, TimePoint now) {
  Holding& holding = clients_.at(client).holdings[number(device)];
  if (!holding.asked_at) return;
  holding = {.idle = holding.idle,
             .doubted_until = holding.returned ? now : now + doubt,
             .former = holding.former};
}

void Arbiter::on_idle(ClientId client, DeviceId device, Bytes idle) {
  clients_.at(client).holdings[number(device)].idle = idle;
}

void Arbiter::on_step(ClientId client, Bytes busy, Bytes peak_busy, bool yielded, TimePoint now) {
  ClientState& known = clients_.at(client);
  known.pace = {known.pace.steps + 1, busy, std::max({known.pace.high, peak_busy, busy})};
  if (yielded) known.yield_asked_at.reset();
  if (!known.turn) return;
  known.longest_step = std::max(known.longest_step, now - std::exchange(known.step_began, now));
  if (yielded) {
    end_turn(client);
  } else {
    fit_claim(client);
  }
}

void Arbiter::restore_held(ClientId client, DeviceId device, Bytes held) {
  ledger_.set_held(client, device, held);
}

void Arbiter::restore_guarantee(JobId job, DeviceId device, Bytes guarantee) {
  ledger_.raise_guarantee(job, device, guarantee);
}

void Arbiter::restore_pace(ClientId client, const Pace& pace) { clients_.at(client).pace = pace; }

void Arbiter::restore_turn(ClientId client, DeviceId device, Bytes claim, TimePoint now) {
  ClientState& known = clients_.at(client);
  known.turn = device;
  known.turn_began = known.step_began = now;
  state(device).running.insert(client);
  ledger_.set_claim(ledger_.client(client).job, device, claim);
}

void Arbiter::count_failure(JobId job, DeviceId device, Cause cause) {
  ledger_.count(job, device, [&](Activity& activity) { ++activity.failures[number(cause)]; });
}

}  // namespace vrampool
