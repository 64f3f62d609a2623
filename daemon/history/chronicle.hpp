// Follows each job from its start to its end, and keeps the history's file up to date. The disk is
// touched only on a thread of its own.
#pragma once

#include <deque>

#include "daemon/history/biography.hpp"
#include "daemon/history/job_store.hpp"
#include "daemon/jobs/leases.hpp"
#include "daemon/system/worker.hpp"

namespace vrampool {

double unix_time();

class Chronicle {
 public:
  // Runs on that thread, and makes a report into text.
  using Render = std::function<std::string(HistoryReport)>;

  Chronicle(Scheduler& scheduler, Dispatcher& dispatcher, const Arbiter& arbiter, Roster& roster,
            std::string file);

  // Once the last daemon's jobs are on the roster.
  void start();
  // Call it each second, with the stats pages just read.
  void observe();
  void write_if_due();
  // Waits until all that is known has been written, or has failed to be.
  void finish();

  void read(HistoryQuestion question, Render render, std::function<void(Result<std::string>)> then);
  // What the user's jobs of that name have needed of a GPU, if that is known. With a `command`,
  // only those that had it count.
  void find_need(uid_t uid, std::string job, std::string command,
                 std::function<void(std::optional<Bytes>)> then);

 private:
  struct Running {
    std::string key;
    Biography biography;
    // It has changed in more than its sums since it was last written.
    bool has_news = true;
  };

  Result<> on_ended(const Reply& reply, const wire::EndedT& ended);
  void begin(const Job& job, const Client& first, bool is_restored);
  void end(const Job& job);
  std::vector<JobStore::Sighting> take_sightings(bool all);
  void write();
  void on_written(const Result<>& written, std::vector<JobStore::Sighting> sightings);

  Scheduler& scheduler_;
  const Arbiter& arbiter_;
  Roster& roster_;
  std::map<JobId, Running> running_;
  // Those that have ended, until they are on their way to the file.
  std::deque<JobStore::Sighting> ended_;
  std::vector<Reply> awaiting_record_;
  TimePoint write_at_;
  TimePoint write_all_at_;
  size_t writing_ = 0;
  std::string trouble_;
  // In this order, so that the thread ends first.
  JobStore store_;
  Worker worker_{scheduler_, "vrampoold-hist"};
};

}  // namespace vrampool
