// Decides who gets memory. docs/sharing.md gives the rules in words.
//
// It makes no system call and reads no clock. Events change its state, and decide() returns what
// the server must then do.
#pragma once

#include <optional>
#include <variant>

#include "daemon/policy/card.hpp"
#include "daemon/policy/ledger.hpp"

namespace vrampool {

// Names a request, an admission or a start until it is answered. Later ones have higher numbers.
enum class Ticket : uint64_t {};

// How long a turn lasts at least, unless its holder leaves.
constexpr Duration turn_length = 2s;
// A client that has not answered a reclaim in this time is not counted on.
constexpr Duration reclaim_patience = 2s;
constexpr uint64_t learning_steps = 10;
// What a job that has used this much is expected to need at most.
constexpr Bytes with_margin(Bytes high) { return high * 3 / 2; }
// How long room is kept for a context that does not come.
constexpr Duration start_patience = 30s;

struct Request {
  Ticket ticket{};
  ClientId client{};
  DeviceId device{};
  Bytes bytes;
  // Whether to reclaim and queue for it. If not, the next decide() answers it.
  bool wait = false;
  // For a named segment's account: the job that asked for the growth.
  std::optional<JobId> on_behalf_of;
  // The driver had no memory for it. It keeps its place until then, and holds up nobody.
  TimePoint not_before;
};

struct Waiter : Request {
  JobId job{};
  bool for_turn = false;
  // When it began to wait for a turn, or for memory.
  TimePoint since;
  // How far its wait is in the Activity. Unset until a decision has left it waiting.
  std::optional<TimePoint> counted_to;

  // The job that cannot go on until this is answered.
  JobId blocked_job() const { return on_behalf_of.value_or(job); }
};

// A request to raise a job's guarantees, on all devices or none.
struct Admission {
  Ticket ticket{};
  JobId job{};
  Terms terms;
  TimePoint since;
  TimePoint deadline;
};

// A client that will make a CUDA context on some of `devices`, or launch a process that will.
struct Start {
  Ticket ticket{};
  ClientId client{};
  std::vector<DeviceId> devices;
  bool launcher = false;
  TimePoint since;
  // Since when idle chunks have been on their way back for it.
  std::optional<TimePoint> clearing_since;
  // Its context would fit, but not beside the peaks of the jobs that take turns.
  bool behind_turns = false;
};

// What is known of a client's training steps.
struct Pace {
  uint64_t steps = 0;
  Bytes floor;  // held and not idle, at its latest step end
  Bytes high;   // the most that it has held and not had idle
};

namespace action {
// The bytes are on the ledger already.
struct Grant {
  Ticket ticket;
};
struct Full {
  Ticket ticket;
  Bytes available;
};
struct Refuse {
  Ticket ticket;
  Cause cause;
};
struct Admit {
  Ticket ticket;
};
// The answer to every Start: there is room for its context, or it has waited for long enough.
struct Begin {
  Ticket ticket;
};
struct Reclaim {
  ClientId client;
  DeviceId device;
  Bytes bytes;
};
struct Yield {
  ClientId client;
  bool wanted;
};
struct TurnEnded {
  ClientId client;
};
}  // namespace action

using Action = std::variant<action::Grant, action::Full, action::Refuse, action::Admit,
                            action::Begin, action::Reclaim, action::Yield, action::TurnEnded>;

class Arbiter {
 public:
  explicit Arbiter(const std::vector<Bytes>& device_sizes);

  // ---- Events

  void set_capacity(DeviceId device, Bytes size, Bytes capacity);
  void set_card(DeviceId device, const Card& card);
  void add_job(JobId job, uid_t user) { ledger_.add_job(job, user); }
  // Guarantees rise only through on_admission() and restore_guarantee().
  void set_terms(JobId job, Terms terms);
  void remove_job(JobId job);
  void add_client(ClientId client, JobId job);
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
  void on_reclaimed(ClientId client, DeviceId device, TimePoint now);
  // A hint: what the client says it could give back.
  void on_idle(ClientId client, DeviceId device, Bytes idle);
  void on_step(ClientId client, Bytes busy, Bytes peak_busy, bool yielded, TimePoint now);

  // What an earlier daemon granted, whether or not it fits now.
  void restore_held(ClientId client, DeviceId device, Bytes held);
  void restore_guarantee(JobId job, DeviceId device, Bytes guarantee);
  void restore_pace(ClientId client, const Pace& pace);
  void restore_turn(ClientId client, DeviceId device, Bytes claim, TimePoint now);

  void count_failure(JobId job, DeviceId device, Cause cause);
  void rotate_peaks() { ledger_.rotate_peaks(); }

  // Call it after events, and every few milliseconds while any device is contended().
  std::vector<Action> decide(TimePoint now);

  // ---- Questions

  const Ledger& ledger() const { return ledger_; }
  // Whether anything waits for memory there.
  bool contended(DeviceId device) const;
  // Whether idle hints matter to the next decide().
  bool wants_idle(DeviceId device) const;
  // The room that is kept for contexts to come.
  Bytes kept(DeviceId device) const;
  // What the daemon should hold for eager guarantees.
  Bytes ballast(DeviceId device) const;
  const std::vector<Start>& starts() const { return starts_; }
  const std::vector<Waiter>& waiters(DeviceId device) const { return state(device).waiters; }
  const std::vector<Admission>& admissions() const { return admissions_; }
  const std::set<ClientId>& turn_holders(DeviceId device) const { return state(device).running; }
  const Pace& pace(ClientId client) const { return clients_.at(client).pace; }
  bool ignores_reclaim(ClientId client, TimePoint now) const;
  // How much more the job could get, at most after a reclaim.
  Bytes room(JobId job, DeviceId device, TimePoint now);

 private:
  struct Holding {
    Bytes idle;
    // Set while a Reclaim is unanswered.
    std::optional<TimePoint> asked_at;
    Bytes expected;
    Bytes returned;
    // It gave nothing when last asked, so its hint is not believed until then.
    TimePoint doubted_until;
    // The most that it held when chunks were taken for something outside the pool.
    Bytes former;
  };

  struct ClientState {
    bool present = true;
    std::vector<Holding> holdings;
    Pace pace;
    Duration longest_step{};
    std::optional<DeviceId> turn;
    TimePoint turn_began;
    TimePoint step_began;
    std::optional<TimePoint> yield_asked_at;
  };

  // What could be had from the holders of a device.
  struct Slack {
    Bytes by_reclaim;
    Bytes by_yield;  // if every turn ended at its job's floor, too
  };

  // What one walk down a device's queue has found so far.
  struct Round {
    // Memory is on its way back for an earlier request, and nobody else may take it.
    bool reclaiming = false;
    // The priority of the first request that cannot be served.
    std::optional<int> blocked_at;
    bool wants_yield = false;
    // Some request will be served, or refused, without any holder's help.
    bool hopeful = false;
    std::optional<Slack> slack;
  };

  // The room for one context.
  struct Berth {
    ClientId client{};
    bool launcher = false;
    TimePoint until;
  };

  // How long idle chunks are left in the headroom, and in the spare room, after a job grew there.
  struct Rest {
    Duration length = 1s;
    TimePoint headroom_until;
    TimePoint spare_until;
    // Chunks were taken for either since the last such growth.
    bool disturbed = false;
  };

  // What a device offers to a start. `taken`: its context would fit, and another job's peak not.
  enum class Prospect : uint8_t { room, clearing, taken, full };

  struct DeviceState {
    Card card;
    Rest rest;
    std::vector<Berth> berths;
    // How much of the berths has been filled.
    Bytes shown;
    // Kept for starts that wait for no more than idle chunks.
    Bytes clearing;
    // The processes that have begun lately, and when.
    std::map<ClientId, TimePoint> arrivals;
    std::vector<Waiter> waiters;
    std::set<ClientId> running;
    bool yield_asked = false;
    Round after_admissions;
    Round round;
  };

  // Whose idle chunks would help. Outside the pool, those under a claim are as good as any.
  enum class Donors : uint8_t { same_job, same_user, other_jobs, all, any_unguaranteed };
  static constexpr JobId no_job{};

  DeviceState& state(DeviceId device) { return devices_[number(device)]; }
  const DeviceState& state(DeviceId device) const { return devices_[number(device)]; }
  const Terms& terms(JobId job) const { return ledger_.job(job).terms; }

  // arbiter.cpp: the queue. Those that return bool give true once they have changed it.
  void serve(DeviceId device);
  bool serve_next(DeviceId device);
  bool serve_over_cap(const Waiter& waiter);
  bool serve_memory(const Waiter& waiter);
  Bytes shortfall(const Waiter& waiter) const;
  bool is_guaranteed(const Waiter& waiter) const;
  bool may_pass(const Waiter& waiter) const;
  Bytes available(JobId job, DeviceId device, Bytes uncharged) const;
  void classify(Waiter& waiter);
  void count_wait(const Waiter& waiter);
  Waiter take(const Waiter& waiter);
  void grant(const Waiter& waiter);
  void refuse(const Waiter& waiter, Cause cause);

  // reclaim.cpp
  Bytes idle(ClientId client, DeviceId device) const;
  Bytes idle(JobId job, DeviceId device) const;
  Bytes to_give(JobId donor, JobId job, DeviceId device, Donors donors) const;
  Bytes reclaimable(JobId job, DeviceId device, Donors donors);
  Bytes floor_of(JobId job, DeviceId device) const;
  Slack slack_of(JobId job, DeviceId device) const;
  Slack slack_beside(JobId job, DeviceId device);
  void reclaim(JobId job, DeviceId device, Donors donors, Bytes bytes);

  // turns.cpp
  bool needs_turn(const Waiter& waiter) const;
  bool learning(ClientId client) const;
  Bytes full_claim(ClientId client, DeviceId device) const;
  Bytes high_mark(const Waiter& waiter) const;
  Bytes turn_shortfall(const Waiter& waiter, Bytes wanted, bool beside_others) const;
  const Waiter* next_for_turn(DeviceId device);
  bool serve_turn(const Waiter& waiter);
  void start_turn(ClientId client, DeviceId device);
  void fit_claim(ClientId client);
  void end_turn(ClientId client);
  void ask_to_yield(ClientId client, bool wanted);
  bool waits(ClientId client, DeviceId device) const;
  bool steer_turns(DeviceId device);

  // admission.cpp
  void serve_admissions();
  bool serve_admission(const Admission& admission, size_t place);
  bool would_starve(const Admission& earlier, const Admission& later) const;
  Bytes rise(const Admission& admission, DeviceId device) const;

  // headroom.cpp
  Bytes occupied(DeviceId device) const;
  Bytes wanted_back(DeviceId device, bool with_spare) const;
  void restore_headroom(DeviceId device);
  void note_growth(DeviceId device);
  bool may_overdraw(const Waiter& waiter, Bytes missing) const;
  Bytes returning(DeviceId device) const;
  Duration grace_for_driver(DeviceId device, Bytes missing) const;

  // berths.cpp
  Bytes capacity_after(DeviceId device, Bytes more = {}) const;
  bool held_back(const Waiter& waiter);

  // starts.cpp
  void serve_starts();
  bool serve_start(Start& start);
  bool yield_would_help(const Start& start, DeviceId device);
  Bytes lost_to_contexts(JobId job, DeviceId device) const;
  Bytes lack_for_context(JobId job, DeviceId device) const;
  Prospect prospect_of(const Start& start, DeviceId device);
  bool would_break_turns(JobId job, DeviceId device) const;
  bool would_queue(JobId job, DeviceId device) const;

  // stall.cpp
  std::vector<DeviceId> stalled_devices() const;
  bool awaits_driver(const Waiter& waiter);
  bool break_stall();
  bool run_a_queued_job(DeviceId device, bool last_resort);

  const std::vector<DeviceId> device_ids_;
  Ledger ledger_;
  std::vector<DeviceState> devices_;
  std::unordered_map<ClientId, ClientState> clients_;
  std::vector<Admission> admissions_;
  std::vector<Start> starts_;
  TimePoint now_;
  std::vector<Action> actions_;
};

}  // namespace vrampool
