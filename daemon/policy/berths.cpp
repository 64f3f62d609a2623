#include "daemon/policy/berths.hpp"

namespace vrampool::policy {
namespace {

// A process that has chosen its GPU has this long to turn to the others that it sees.
constexpr Duration second_thought = 2s;

}  // namespace

Bytes Berths::kept(DeviceId device) const {
  const OnDevice& here = on(device);
  return (context(device) * here.berths.size()).beyond(here.filled) + here.clearing;
}

Bytes Berths::capacity_after(DeviceId device, Bytes more) const {
  const DeviceAccount& totals = ledger_.device(device);
  const Bytes coming = kept(device) + more;
  return coming ? std::min(totals.capacity, totals.card.usable().beyond(coming)) : totals.capacity;
}

// Nothing says whose memory it is, so what comes while contexts are expected is taken for them.
void Berths::on_card(DeviceId device, const Card& before) {
  OnDevice& here = devices_[number(device)];
  const Card& card = ledger_.device(device).card;
  here.filled = std::min((here.filled + card.outside).beyond(before.outside),
                         card.context * here.berths.size());
}

void Berths::on_context(ClientId client, DeviceId device, TimePoint now) {
  OnDevice& here = devices_[number(device)];
  const size_t used =
      std::erase_if(here.berths, [&](const Berth& berth) { return berth.client == client; });
  here.filled = here.filled.beyond(context(device) * used);
  for (OnDevice& other : devices_) {
    for (Berth& berth : other.berths) {
      if (berth.client == client) berth.until = std::min(berth.until, now + second_thought);
    }
  }
}

void Berths::release_launcher(JobId job, bool has_contexts) {
  for (const DeviceId device : ledger_.devices()) {
    OnDevice& here = devices_[number(device)];
    const size_t released = std::erase_if(here.berths, [&](const Berth& berth) {
      return berth.launcher && ledger_.job_of(berth.client) == job;
    });
    if (has_contexts) here.filled = here.filled.beyond(context(device) * released);
  }
}

void Berths::drop(ClientId client) {
  for (OnDevice& here : devices_) {
    std::erase_if(here.berths, [&](const Berth& berth) { return berth.client == client; });
    here.arrivals.erase(client);
  }
}

void Berths::expire(TimePoint now) {
  for (OnDevice& here : devices_) {
    std::erase_if(here.berths, [&](const Berth& berth) { return now >= berth.until; });
    std::erase_if(here.arrivals,
                  [&](const auto& each) { return now >= each.second + start_patience; });
    here.clearing = 0_B;
  }
}

void Berths::give(ClientId client, bool launcher, DeviceId device, TimePoint now) {
  OnDevice& here = devices_[number(device)];
  std::erase_if(here.berths, [&](const Berth& berth) { return berth.client == client; });
  here.berths.push_back({client, launcher, now + start_patience});
  if (!launcher) here.arrivals[client] = now;
}

void Berths::keep_while_clearing(DeviceId device) {
  devices_[number(device)].clearing += context(device);
}

void Berths::limit_filled() {
  for (const DeviceId device : ledger_.devices()) {
    OnDevice& here = devices_[number(device)];
    here.filled = std::min(here.filled, context(device) * here.berths.size());
  }
}

}  // namespace vrampool::policy
