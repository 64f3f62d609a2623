// Takes a job's processes through a pause and out of it. The policy decides whom to pause for a
// request, and when there is room to wake.
//
// Each step is one order to all of them, and ends when all have answered. What happens next depends
// only on the states that they tell, so a daemon can take over at any point.
#pragma once

#include "daemon/jobs/operators.hpp"

namespace vrampool {

class Pauses {
 public:
  // Gives the words for a job or a named segment.
  using NameOf = std::function<std::string(JobId)>;

  Pauses(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
         Operators& operators, NameOf name_of);

  // Before a decision.
  void show_sleepers();
  void carry_out(const action::Pause& pause);
  void carry_out(const action::Wake& wake);
  // After one. True if another is due.
  bool advance();
  TimePoint due() const;

 private:
  // What is under way for one job.
  struct Course {
    // The latest order, and who has yet to answer it.
    uint64_t order = 0;
    std::set<ClientId> awaited;
    TimePoint ordered_at;
    std::string reason;
    // The policy has chosen it, and may lose interest.
    bool for_request = false;
    bool if_idle = false;
    // While it leaves: the least that it has held, and since when.
    Bytes least_held;
    TimePoint moved_at;
    std::vector<Reply> pausers;
    std::vector<Reply> resumers;
    bool is_resumed = false;
    std::optional<TimePoint> wanted_since;
    Duration cost{};
    // It was found to be at work, and does not count as idle before.
    TimePoint busy_at;
    TimePoint unable_until;
    // It has woken, and its requests have one decision in which to use what it was promised.
    bool has_promise = false;
  };

  Result<> pause(const Reply& reply, const wire::PauseJobT& pause);
  Result<> resume(const Reply& reply, const wire::ResumeJobT& resume);
  void on_state(Session& session, const wire::PauseStateT& state);
  void on_withdrawn(const Session& session, std::optional<RequestId> request);
  void on_job_end(const Job& job);

  // One for each phase. True if they have changed it.
  bool while_awake(Job& job, Course& course);
  bool while_draining(Job& job, Course& course);
  bool while_leaving(Job& job, Course& course);
  bool while_paused(Job& job, Course& course);
  bool while_waking(Job& job, Course& course);

  void begin(Job& job, Course& course);
  Result<> check_drained(const Job& job, const Course& course) const;
  void give_up(Job& job, Course& course, const Error& why);
  void finish_waking(Job& job, Course& course);
  void order(const Job& job, Course& course, PauseStep step);
  void show(const Job& job, const Course& course);
  void remind(const Job& job, const Course& course);

  Course& course_of(JobId job);
  bool has_stage(const Job& job, PauseStage stage) const;
  // The first that a process has had with the latest order.
  std::string trouble_of(const Job& job, const Course& course) const;
  Bytes held_by(const Job& job) const;

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  const Ledger& ledger_;
  Roster& roster_;
  Operators& operators_;
  const NameOf name_of_;
  // No order of an earlier daemon's has one of these numbers.
  uint64_t last_order_;
  // Of the jobs that have had a gate, and those of them that need looking at.
  std::map<JobId, Course> courses_;
  std::set<JobId> restless_;
};

}  // namespace vrampool
