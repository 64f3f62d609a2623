// Decides a pause: which idle jobs give up their live memory for another's request.
#pragma once

#include "daemon/policy/pending_requests.hpp"
#include "daemon/policy/reclaimer.hpp"

namespace vrampool {

// A job that can be paused, or is.
struct Sleeper {
  // `leaving`: its chunks are on their way back. `away`: no more will come.
  enum class Phase : uint8_t { awake, leaving, away };

  Phase phase = Phase::awake;
  // By device, what its heaps hold that cannot move.
  std::vector<Bytes> staying;
  // The host memory that its pause takes, or would.
  Bytes host;
  TimePoint idle_since;
  // It has just woken, and stays until then unless a request would fail.
  TimePoint spared_until;
  // A pause of it has failed, and no other is tried until then.
  TimePoint unable_until;
};

struct PauseRules {
  Duration after = forever;
  // For the host memory of all paused jobs.
  Bytes capacity;
};

namespace policy {

class Sleepers {
 public:
  struct Offer {
    JobId job{};
    int priority = 0;
    TimePoint idle_since;
    Bytes gain;
    Bytes host;
  };
  // The lowest priority first, then the longest idle, and none that can be done without. Nobody, if
  // they would not make up `missing`.
  static std::vector<Offer> choose(std::vector<Offer> offers, Bytes missing, Bytes host_room);

  // Whose memory would help.
  struct Plea {
    JobId job{};
    // Beyond what idle chunks and the driver will give.
    Bytes missing;
    // When it would fail. A job that has just woken is then not spared, and soon no pause begins.
    std::optional<TimePoint> deadline;
    // For a context: what the card will have left. A job that holds more could not wake.
    Bytes room_to_wake = max_size;
    // For room under its user's cap.
    bool same_user = false;
    // In a deadlock: only these, and however short a time they have waited.
    const std::set<JobId>* stuck = nullptr;
  };

  Sleepers(const Ledger& ledger, const PendingRequests& requests, const Reclaimer& reclaimer,
           std::vector<Action>& actions)
      : ledger_(ledger), requests_(requests), reclaimer_(reclaimer), actions_(actions) {}

  void set_rules(PauseRules rules) { rules_ = rules; }
  void set(JobId job, Sleeper sleeper) { all_[job].sleeper = std::move(sleeper); }
  void remove_job(JobId job) { all_.erase(job); }
  void on_growth(JobId job, TimePoint now);
  void begin_decision();

  bool any() const { return !all_.empty(); }
  bool is_away(JobId job) const {
    return all_.contains(job) && all_.at(job).sleeper.phase == Sleeper::Phase::away;
  }
  // Whether the pauses under way would do, with those that could begin.
  bool could_make_room(const Plea& plea, const Round& round) const;
  // Begins those, if so. The room is the asker's: nobody later in the round may take it.
  bool make_room(const Plea& plea, Round& round);
  // Whether the latest decision has counted on the job's pause.
  bool counts_on(JobId job) const { return all_.contains(job) && all_.at(job).is_counted_on; }
  // What is left of the capacity for all but `except`.
  Bytes host_room(JobId except = {}) const;

 private:
  struct Entry {
    Sleeper sleeper;
    TimePoint grew_at;
    bool is_counted_on = false;
  };
  struct Plan {
    std::vector<JobId> leaving;
    std::vector<Offer> chosen;
  };

  std::optional<Plan> plan(const Plea& plea, const Round& round) const;
  bool may_pause(JobId job, const Entry& entry, const Plea& plea, TimePoint now) const;
  Bytes gain(JobId job, const Sleeper& sleeper, const Round& round) const;

  const Ledger& ledger_;
  const PendingRequests& requests_;
  const Reclaimer& reclaimer_;
  std::vector<Action>& actions_;
  PauseRules rules_;
  std::map<JobId, Entry> all_;
};

}  // namespace policy
}  // namespace vrampool
