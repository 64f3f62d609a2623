#include "daemon/queue/needs.hpp"

namespace vrampool {
namespace {

// One GPU that the caller sees.
struct Offer {
  DeviceId device{};
  Allowance allowance;
  // What the pool has there, beside the job's outer jobs.
  Bytes size;
  // Guarantees are whole granules, and a cap need not be.
  Bytes granule;
  // What those are guaranteed, which counts against the caps too.
  Bytes kept;

  Bytes most() const { return std::min(size, allowance.user_limit); }
  Bytes demand() const { return std::max(allowance.guarantee, allowance.peak); }
  bool is_allowed() const {
    return demand() <= allowance.user_limit.round_up(granule).beyond(kept) &&
           allowance.guarantee <= allowance.user_guarantee.round_up(granule).beyond(kept);
  }
};

std::optional<Bytes> stated_need(const JobOptions& options, const Allowance& allowance) {
  if (allowance.guarantee) return allowance.guarantee;
  if (options.peak) return allowance.peak;
  return options.limit ? std::optional{allowance.limit} : std::nullopt;
}

// A limit or a guess is no reason to refuse a job. If too few GPUs are large enough for it, the
// largest will do: `enough` is the most that the last of those offers.
std::optional<Need> need_of(const Wish& wish, const Offer& offer, Bytes enough) {
  const Allowance& allowance = offer.allowance;
  Need need{.user_limit = allowance.user_limit, .user_guarantee = allowance.user_guarantee};
  const auto known = wish.states_need() ? stated_need(wish.options, allowance) : wish.learned;
  need.bytes = std::min(known.value_or(whole_gpu), offer.most());
  if (offer.demand()) {
    need.guarantee = std::min({allowance.guarantee, allowance.user_guarantee, need.bytes});
    return offer.demand() <= offer.size && offer.is_allowed() ? std::optional{need} : std::nullopt;
  }
  if (known && offer.most() < std::min(*known, enough)) return std::nullopt;
  if (need.bytes > nearly_all_of(offer.size) && allowance.user_limit >= offer.size) {
    need.bytes = whole_gpu;
  }
  return offer.size ? std::optional{need} : std::nullopt;
}

// `offers` are largest first, and fewer than the job wants of them will do.
Error never(const Wish& wish, const std::vector<Offer>& offers, const DeviceList& devices) {
  const Offer& last = offers[wish.gpus - 1];
  const char* const what = last.allowance.guarantee >= last.allowance.peak ? "guarantee" : "peak";
  const std::string beside =
      last.kept ? text(" beside the {} that the outer job is guaranteed", last.kept) : "";
  if (last.demand() <= last.size && !last.is_allowed()) {
    return error(Status::denied,
                 "A {} of {}{} is above the cap of {} for user {}. Ask for less, or ask an "
                 "administrator.",
                 what, last.demand(), beside,
                 std::min(last.allowance.user_limit,
                          last.allowance.guarantee ? last.allowance.user_guarantee : max_size),
                 wish.user.name);
  }
  return error(
      Status::out_of_memory,
      "A {} of {} on {} can never be met: the pool has {} on {}{}, {}. Ask for less.", what,
      last.demand(), gpus_text(wish.gpus), last.size, devices[last.device].label(), beside,
      wish.gpus == 1 ? "the largest that this process sees"
                     : text("the smallest of the {} largest that this process sees", wish.gpus));
}

}  // namespace

const char* Wish::source_of_need() const {
  if (options.guarantee) return "its guarantee";
  if (options.peak) return "its peak";
  if (options.limit) return "its limit";
  return learned ? "what jobs of its name have needed" : "its user's cap";
}

std::optional<Bytes> seat_of(const Job& job, const Ledger& ledger, DeviceId device) {
  const auto seat = job.seats.find(device);
  if (seat == job.seats.end()) return std::nullopt;
  const Allowance& allowance = ledger.allowance(job.id, device);
  return std::min(stated_need(job.options, allowance).value_or(seat->second), allowance.user_limit);
}

Result<std::vector<std::optional<Need>>> needs_of(const Wish& wish, const PoolPolicy& policy,
                                                  const DeviceList& devices) {
  if (wish.seen.size() < wish.gpus) {
    const bool is_confined = wish.gpus <= devices.ids().size();
    return error(Status::not_found, "--gpus {} can never be met: {}. Ask for fewer{}.", wish.gpus,
                 wish.seen.size() == devices.ids().size()
                     ? "the pool has " + gpus_text(wish.seen.size())
                     : text("this process sees {} of the pool's {}", wish.seen.size(),
                            gpus_text(devices.ids().size())),
                 is_confined ? ", or let it see more: CUDA_VISIBLE_DEVICES, Slurm or a container "
                               "hides the rest"
                             : "");
  }
  std::vector<Offer> offers;
  for (const auto& [id, kept] : wish.seen) {
    const DeviceList::Entry& device = devices[id];
    const Caps caps = policy.caps_of(wish.user.uid, wish.user.name, device.size);
    offers.push_back({id, allowance_of(wish.options, caps, device), device.size.beyond(kept),
                      device.granularity, kept});
  }
  std::ranges::stable_sort(offers, std::greater{}, &Offer::size);

  std::vector<std::optional<Need>> needs(devices.ids().size());
  std::set<DeviceId> usable;
  for (const Offer& offer : offers) {
    needs[number(offer.device)] = need_of(wish, offer, offers[wish.gpus - 1].most());
    if (needs[number(offer.device)]) usable.insert(offer.device);
  }
  if (usable.size() < wish.gpus) return never(wish, offers, devices);
  TRY(check_options(wish.options, {}, wish.user, usable, policy, devices));
  return needs;
}

std::string gpus_text(size_t count) { return text("{} GPU{}", count, count == 1 ? "" : "s"); }

}  // namespace vrampool
