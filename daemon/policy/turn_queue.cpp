#include "daemon/policy/turn_queue.hpp"

namespace vrampool::policy {
namespace {

// A job that claims less than this share of the pool goes as soon as it fits.
constexpr uint64_t negligible_share = 32;
// Nobody passes a job for its priority once that has queued for so long.
constexpr Duration seniority = 10s;
// However much handovers cost, turns are not lengthened so that a job queues for more than this.
constexpr Duration longest_round = 30s;

}  // namespace

// ---- Who is in the queue

bool TurnQueue::needs_turn(const Waiter& waiter, Round& round) const {
  if (!ledger_.takes_turns(waiter.client) || waiter.regains) return false;
  if (ledger_.terms(waiter.job).turns == Turns::none) return courtesy_.needs_turn(waiter, round);
  return !has_turn(waiter) &&
         !ledger_.job_on(waiter.job, waiter.device).guarantee_covers(waiter.bytes);
}

void TurnQueue::sort_out(Round& round) {
  const std::vector<Waiter>& queue = requests_.on(round.device);
  if (queue.empty()) return;
  turns_.cut_courtesy_claims(round.device);
  const auto needs_one = [&](const Waiter& waiter) { return needs_turn(waiter, round); };
  if (std::ranges::any_of(queue, needs_one)) courtesy_.follow_work(round);
  for (const Waiter& waiter : queue) requests_.set_for_turn(waiter, needs_one(waiter), round.now);

  for (const Waiter& waiter : queue) {
    if (!waiter.for_turn || !is_courtesy(waiter)) continue;
    if (waiter.counted_to) requests_.note_withheld(waiter, round.now);
    if (may_skip_line(waiter, round)) {
      courtesy_.let_in(waiter, round.now);
    } else if (round.now >= waiter.since + ledger_.terms(waiter.job).wait) {
      courtesy_.stop_queueing(waiter, round.now);
    } else {
      continue;
    }
    requests_.set_for_turn(waiter, false, round.now);
    round.sums = {};
  }
}

// A job in the middle of a step must get to the end of it, and a small one is in nobody's way.
bool TurnQueue::may_skip_line(const Waiter& waiter, Round& round) const {
  const Bytes small = ledger_.device(waiter.device).capacity / negligible_share;
  return (has_turn(waiter) || courtesy_.full_claim(waiter) <= small) && !shortfall(waiter) &&
         is_eligible(waiter, round);
}

// ---- Who is next

Bytes TurnQueue::high_mark(const Waiter& waiter) const {
  return is_courtesy(waiter) ? courtesy_.high_mark(waiter) : paces_.high_mark(waiter);
}

bool TurnQueue::is_eligible(const Waiter& waiter, Round& round) const {
  const Bytes wanted = with_contexts(waiter, high_mark(waiter), /*beside_others=*/false);
  const Bytes missing = ledger_.shortfall(waiter.job, waiter.device, wanted);
  return (!missing || missing <= turns_.freed_by_yields(waiter.job, round)) &&
         !learners_.ahead_of(waiter, round) && !defers_to_guarantee(waiter, round.now) &&
         !(is_courtesy(waiter) && courtesy_.is_surplus(waiter, round));
}

// Others meet the guarantee when they ask for memory. A job with a peak must not fail for it.
const Admission* TurnQueue::guarantee_ahead_of(const Waiter& waiter) const {
  if (is_courtesy(waiter) || ledger_.job_on(waiter.job, waiter.device).held) return nullptr;
  return precedence_.ahead_of(waiter.job, waiter.device, high_mark(waiter));
}

bool TurnQueue::defers_to_guarantee(const Waiter& waiter, TimePoint now) const {
  const Admission* ahead = guarantee_ahead_of(waiter);
  return ahead != nullptr && (now < waiter.since + ledger_.terms(waiter.job).wait ||
                              !precedence_.may_pass_in_the_end(waiter, *ahead));
}

bool TurnQueue::is_running_out_of_time(const Waiter& waiter, TimePoint now) const {
  return is_courtesy(waiter) && now >= waiter.since + ledger_.terms(waiter.job).wait / 2;
}

const Waiter* TurnQueue::next_in_line(Round& round) const {
  const auto place = [&](const Waiter* waiter) {
    const bool senior =
        round.now >= waiter->since + seniority || is_running_out_of_time(*waiter, round.now);
    const int priority = is_courtesy(*waiter) && !senior ? ledger_.terms(waiter->job).priority : 0;
    return std::tuple{!has_turn(*waiter), !senior, -priority, waiter->ticket};
  };
  std::vector<const Waiter*> line;
  for (const Waiter& waiter : requests_.on(round.device)) {
    if (waiter.for_turn) line.push_back(&waiter);
  }
  std::ranges::sort(line, {}, place);
  const auto next =
      std::ranges::find_if(line, [&](const Waiter* each) { return is_eligible(*each, round); });
  return next != line.end() ? *next : nullptr;
}

// ---- Room for its turn

std::vector<ClientId> TurnQueue::peers_of(const Waiter& waiter) const {
  if (has_turn(waiter)) return {};
  const auto is_held_up = [&](ClientId holder) {
    return requests_.waits(holder, waiter.device) &&
           std::ranges::any_of(requests_.on(waiter.device), [&](const Waiter& other) {
             return other.client == holder &&
                    (other.for_turn ||
                     ledger_.shortfall_of_growth(other.job, other.device, other.bytes));
           });
  };
  std::vector<ClientId> peers;
  for (const ClientId holder : turns_.holders(waiter.device)) {
    const bool courtesy = turns_.turn_of(holder, waiter.device)->courtesy;
    if (courtesy != is_courtesy(waiter)) continue;
    if (!courtesy || !is_held_up(holder)) peers.push_back(holder);
  }
  return peers;
}

// A turn that adds to what is there, by a new floor or a second claim, must still fit once the
// expected contexts have come.
Bytes TurnQueue::with_contexts(const Waiter& waiter, Bytes wanted, bool beside_others) const {
  const DeviceId device = waiter.device;
  if (!beside_others && ledger_.job_on(waiter.job, device).held) return wanted;
  return wanted + (ledger_.device(device).capacity - berths_.capacity_after(device));
}

// Beside other turns, all claims must fit in full. That of a job which learns for `--peak auto` is
// of everything, so it never does.
Bytes TurnQueue::shortfall(const Waiter& waiter) const {
  const DeviceId device = waiter.device;
  const std::vector<ClientId> peers = peers_of(waiter);
  Bytes wanted = high_mark(waiter);
  if (!peers.empty()) {
    wanted = std::max(wanted, is_courtesy(waiter) ? courtesy_.full_claim(waiter)
                                                  : paces_.full_claim(waiter.client, device));
  }
  for (const ClientId peer : peers) {
    const Bytes claimed = ledger_.job_on(ledger_.job_of(peer), device).claimed();
    // A margin that did not fit is not made good, or a large job would keep out every small one.
    const Bytes whole =
        is_courtesy(waiter) ? paces_.high_lately(peer, device) : paces_.full_claim(peer, device);
    wanted += whole.beyond(claimed);
  }
  return ledger_.shortfall_beside_claims(waiter.job, device,
                                         with_contexts(waiter, wanted, !peers.empty()));
}

// Only a job that has had its turn, and is back for the next, gains by long ones itself.
Duration TurnQueue::patience_a_turn(const Waiter& next, TimePoint now) const {
  if (!turns_.has_handed_on(next.client)) return {};
  Duration patience = longest_round;
  int ahead = 0;
  for (const Waiter& waiter : requests_.on(next.device)) {
    if (!waiter.for_turn) continue;
    // One that has yet to begin may be a surplus job, which gets no turn in this round.
    ahead +=
        turns_.has_handed_on(waiter.client) || ledger_.held(waiter.client, next.device) ? 1 : 0;
    if (is_courtesy(waiter)) patience = std::min(patience, ledger_.terms(waiter.job).wait / 2);
  }
  // Others may have passed it, for their priority.
  return now < next.since + patience ? patience / std::max(ahead, 1) : Duration{};
}

bool TurnQueue::serve(const Waiter& waiter, Round& round) {
  const auto waits_in_turn = [&](ClientId holder) {
    return !turns_.turn_of(holder, waiter.device)->courtesy &&
           requests_.waits(holder, waiter.device);
  };
  if (!has_turn(waiter) && std::ranges::any_of(turns_.holders(waiter.device), waits_in_turn)) {
    return false;
  }
  const Bytes missing = shortfall(waiter);
  if (!missing && !round.reclaiming) {
    const std::vector<ClientId> peers = peers_of(waiter);
    start(waiter, round.now);
    for (const ClientId peer : peers) turns_.fit_claim(peer);
    return true;
  }
  if (!missing || !waiter.wait) return false;
  const Bytes idle = reclaimer_.reclaimable(waiter.job, Donors::unclaimed, round);
  if (missing <= idle) {
    reclaimer_.reclaim_in_order(waiter.job, Donors::unclaimed, missing, round);
  } else {
    round.want_yields(missing - idle, patience_a_turn(waiter, round.now));
    // One that is half way up holds the room that another may turn out to need.
    round.hurry = is_running_out_of_time(waiter, round.now) ||
                  (has_turn(waiter) && learners_.progress(waiter.client, waiter.device));
  }
  return false;
}

void TurnQueue::start(const Waiter& waiter, TimePoint now) {
  if (is_courtesy(waiter)) return courtesy_.let_in(waiter, now);
  if (guarantee_ahead_of(waiter) != nullptr) precedence_.let_pass(waiter.job);
  turns_.start(waiter, now);
}

}  // namespace vrampool::policy
