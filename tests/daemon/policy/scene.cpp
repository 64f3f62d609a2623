#include "tests/daemon/policy/scene.hpp"

namespace vrampool::test {

Bytes Scene::size(DeviceId device) const {
  Bytes size = sizes[number(device)];
  for (const Reload& reload : reloads) {
    if (time >= reload.from && time < reload.until) size = std::min(size, reload.capacity);
  }
  return size;
}

Bytes Scene::held(DeviceId device) const {
  Bytes sum = segments.contains(device) ? segments.at(device).held : 0_B;
  for (const ModelJob& job : jobs) sum += job.held(device);
  for (const auto& [id, cache] : caches) sum += cache.device == device ? cache.held : 0_B;
  return sum;
}

uint64_t Scene::contexts(DeviceId device) const {
  uint64_t count = 0;
  for (const ModelJob& job : jobs) {
    if (job.uses(device)) count += std::ranges::count(job.ranks, true, &Rank::has_context);
  }
  return count;
}

Bytes Scene::foreign(DeviceId device) const {
  Bytes sum;
  for (const auto& [outsider, got] : outsiders) sum += outsider.device == device ? got : 0_B;
  return sum;
}

Bytes Scene::left(DeviceId device) const {
  return sizes[number(device)] + headroom - context * contexts(device) - foreign(device);
}

Terms Scene::terms_of(const Plan& plan) const {
  Terms terms{
      .priority = plan.priority, .wait = plan.wait, .turns = plan.turns, .courtesy = plan.courtesy};
  terms.devices.assign(sizes.size(), plan.allowance);
  for (const DeviceId device : devices()) {
    Bytes& guarantee = terms.devices[number(device)].guarantee;
    guarantee =
        std::ranges::count(plan.devices, device) != 0 ? std::min(guarantee, size(device)) : 0_B;
  }
  return terms;
}

}  // namespace vrampool::test
