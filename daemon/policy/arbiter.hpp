// Decides who gets memory. docs/sharing.md gives the rules in words.
//
// It makes no system call and reads no clock. Events change its state, and decide() returns what
// the daemon must then do. The rules themselves are in its members, each of which knows only those
// above it.
#pragma once

#include "daemon/policy/outlook.hpp"
#include "daemon/policy/stall_breaker.hpp"
#include "daemon/policy/wakes.hpp"

namespace vrampool {

class Arbiter {
 public:
  explicit Arbiter(const std::vector<Bytes>& device_sizes) : ledger_(device_sizes) {}
  Arbiter(const Arbiter&) = delete;
  Arbiter& operator=(const Arbiter&) = delete;

  // ---- Events

  void set_capacity(DeviceId device, Bytes size, Bytes capacity);
  void set_card(DeviceId device, const Card& card);
  void add_job(JobId job, uid_t user);
  // Guarantees rise only through on_admission() and restore_guarantee().
  void set_terms(JobId job, Terms terms);
  // Of a named segment: since when it is one that may be dropped.
  void set_cached(JobId segment, std::optional<TimePoint> since) {
    ledger_.set_cached(segment, since);
  }
  void remove_job(JobId job);
  void add_client(ClientId client, JobId job);
  void set_role(ClientId client, Role role);
  // An absent client keeps its bytes, but cannot be asked for them. Its requests are dropped.
  void set_present(ClientId client, bool present);
  void remove_client(ClientId client);

  // Its wait counts from `since`.
  void on_request(const Request& request, TimePoint since);
  void on_admission(Admission admission);
  void on_start(Start start);
  // The client has a context there, and the latest card counts it.
  void on_context(ClientId client, DeviceId device, TimePoint now);
  // False if it has been answered already.
  bool cancel(Ticket ticket, TimePoint now);
  void on_return(ClientId client, DeviceId device, Bytes bytes);
  // The job has given its cache back of its own accord.
  void on_trim(JobId job, DeviceId device) { outlook_.on_trim(job, device); }
  void on_reclaimed(ClientId client, DeviceId device, TimePoint now);
  // A hint: what the client says it could give back.
  void on_idle(ClientId client, DeviceId device, Bytes idle);
  // The same, and what else shows whether it is at work.
  void on_signs(ClientId client, DeviceId device, const Signs& signs, TimePoint now);
  void on_step(ClientId client, Bytes busy, Bytes peak_busy, bool yielded, TimePoint now);
  // It has handed its turn on at its floor, where it marked no step.
  void on_yield(ClientId client, Bytes busy, Bytes peak_busy, TimePoint now);
  void set_ties(Ties ties) { graph_.set_ties(std::move(ties)); }

  void set_pause_rules(PauseRules rules) { sleepers_.set_rules(rules); }
  // Unset for a job that cannot be paused.
  void set_sleeper(JobId job, std::optional<Sleeper> sleeper);
  // Between these two the job takes no turns, and its requests are parked.
  void on_asleep(JobId job, TimePoint now);
  void on_awake(JobId job, TimePoint wanted_since, TimePoint now);
  // It is answered by an action::Wake, whose promise lasts until end_wake().
  void on_wake(Wake wake) { wakes_.add(std::move(wake)); }
  void end_wake(JobId job);

  // What an earlier daemon granted, whether or not it fits now.
  void restore_held(ClientId client, DeviceId device, Bytes held);
  void restore_guarantee(JobId job, DeviceId device, Bytes guarantee);
  // What the pool has no room for came out of the guarantee of a job that has the segment open.
  void restore_draw(JobId segment, JobId job);
  void restore_pace(ClientId client, const Pace& pace);
  void restore_turn(ClientId client, DeviceId device, Bytes claim, TimePoint now);

  void count_failure(JobId job, DeviceId device, Cause cause);
  void rotate_peaks();

  // Call it after events, and every few milliseconds while any device is contended().
  std::vector<Action> decide(TimePoint now);

  // ---- Questions

  const Ledger& ledger() const { return ledger_; }
  // Whether anything waits for memory there.
  bool contended(DeviceId device) const;
  // Whether hints matter to the next decide().
  bool wants_hints(DeviceId device) const;
  // The processes that have lately been let in to make a context there, and when.
  const std::map<ClientId, TimePoint>& arrivals(DeviceId device) const {
    return berths_.on(device).arrivals;
  }
  bool expects_context(DeviceId device) const { return !berths_.on(device).berths.empty(); }
  // The queued guarantee whose room `job` would take with `bytes` more, or null.
  const Admission* guarantee_ahead_of(JobId job, DeviceId device, Bytes bytes) const {
    return precedence_.ahead_of(job, device, bytes);
  }
  // The first queued guarantee there that waits for nothing but room.
  const std::optional<Admission>& next_admission(DeviceId device) const {
    return admissions_.front(device);
  }
  // The client that must get through its step before the waiter's may go on, if any.
  std::optional<ClientId> learner_ahead_of(const Waiter& waiter, TimePoint now) const {
    return learners_.ahead_of(waiter, {waiter.device, now});
  }
  // The room that is kept for contexts to come.
  Bytes kept(DeviceId device) const { return berths_.kept(device); }
  // What the daemon should hold for eager guarantees.
  Bytes ballast(DeviceId device) const { return starts_.ballast(device); }
  const std::vector<Start>& starts() const { return starts_.queue(); }
  const policy::Sleepers& sleepers() const { return sleepers_; }
  const std::vector<Waiter>& parked() const { return requests_.parked(); }
  const policy::Wakes& wakes() const { return wakes_; }
  const std::vector<Waiter>& waiters(DeviceId device) const { return requests_.on(device); }
  const std::vector<Admission>& admissions() const { return admissions_.queue(); }
  const std::set<ClientId>& turn_holders(DeviceId device) const { return turns_.holders(device); }
  const Pace& pace(ClientId client) const { return paces_.of(client); }
  bool ignores_reclaim(ClientId client, TimePoint now) const {
    return reclaimer_.ignores_reclaim(client, now);
  }
  // How much more its job can hold without a neighbour's loss. Later answers keep to this one.
  Bytes room(ClientId client, DeviceId device, TimePoint now) {
    return outlook_.room(client, device, now);
  }
  // Whether the client's latest time-out came at once, since an earlier wait had been in vain.
  bool was_spared_a_wait(ClientId client, DeviceId device) const {
    return vain_waits_.was_spared(client, device);
  }
  // The first number in the books that is wrong. If checks_invariants, events and decisions ask.
  std::optional<Miscount> audit() const;

 private:
  bool serve_all(TimePoint now);
  void check() const;

  std::vector<Action> actions_;
  policy::Rounds rounds_;
  Ledger ledger_;
  policy::PendingRequests requests_{ledger_};
  policy::Paces paces_{ledger_};
  policy::Pulses pulses_;
  policy::Learners learners_{ledger_, requests_, paces_, pulses_};
  policy::Berths berths_{ledger_};
  policy::Reclaimer reclaimer_{ledger_, actions_};
  policy::TurnGiver turns_{ledger_, requests_, paces_, pulses_, learners_, reclaimer_, actions_};
  policy::Sleepers sleepers_{ledger_, requests_, reclaimer_, actions_};
  policy::Wakes wakes_{ledger_, reclaimer_, turns_, sleepers_, actions_};
  policy::Courtesy courtesy_{ledger_, requests_, paces_, pulses_, learners_, turns_};
  policy::Guarantees guarantees_{ledger_, reclaimer_};
  policy::Admissions admissions_{ledger_, reclaimer_, turns_, sleepers_, guarantees_, actions_};
  policy::Precedence precedence_{ledger_, admissions_};
  policy::TurnQueue turn_queue_{ledger_,    requests_, paces_,    learners_,  berths_,
                                reclaimer_, turns_,    courtesy_, precedence_};
  policy::RoomForPeaks peaks_{ledger_, requests_, paces_, learners_, berths_, turns_};
  policy::Starts starts_{ledger_, berths_, reclaimer_, turns_, sleepers_, peaks_, actions_};
  policy::Headroom headroom_{ledger_, berths_, reclaimer_, starts_};
  policy::VainWaits vain_waits_{ledger_, requests_, reclaimer_, turns_};
  policy::Granter granter_{ledger_,    requests_,   paces_,      pulses_,     berths_,
                           reclaimer_, turns_,      turn_queue_, guarantees_, precedence_,
                           headroom_,  vain_waits_, sleepers_,   actions_};
  policy::WaitGraph graph_{ledger_, requests_, reclaimer_, turn_queue_};
  policy::StallBreaker stalls_{ledger_,     requests_, learners_, reclaimer_, turns_,   turn_queue_,
                               precedence_, headroom_, granter_,  graph_,     sleepers_};
  policy::Outlook outlook_{ledger_, requests_, reclaimer_};
};

}  // namespace vrampool
