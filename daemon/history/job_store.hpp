// The history's file: an SQLite database with a row for each job, from its start.
#pragma once

#include <map>
#include <set>

#include "daemon/history/database.hpp"
#include "metrics/job_record.hpp"

namespace vrampool {

constexpr int64_t max_history_jobs = 100'000;

struct HistoryQuestion {
  // Those that go by this name, or all.
  std::string job;
  // Unix seconds, of their end.
  double from = 0;
  size_t last = 0;
  // Whose jobs the advice is for, if they have any of that name.
  uid_t asker = 0;
  // The most that they can be guaranteed.
  Bytes most = max_size;
};

// For one thread. The file is opened for each call, so it may be deleted or replaced at any time.
class JobStore {
 public:
  // A job as this daemon has seen it. Writing it twice does no harm.
  struct Sighting {
    // The same under each daemon.
    std::string key;
    JobRecord record;
    bool has_ended = false;
  };

  explicit JobStore(std::string path, int64_t most_jobs = max_history_jobs)
      : path_(std::move(path)), most_jobs_(most_jobs) {}

  // All or none. The first must have every running job: the others ended while no daemon ran.
  Result<> write(const std::vector<Sighting>& sightings);
  Result<HistoryReport> read(const HistoryQuestion& question);
  // With a `command`, only by the jobs that had it.
  Result<NextTime> advise(uid_t uid, const std::string& job, const std::string& command = {});

 private:
  using Sums = std::pair<Consumption, PauseFigures>;

  template <class Use>
  auto with_database(Use use) -> decltype(use(std::declval<Database&>()));
  Result<> write(Database& database, const std::vector<Sighting>& sightings) const;
  Result<> prune(Database& database) const;

  const std::string path_;
  const int64_t most_jobs_;
  bool has_written_ = false;
  // By key: what this daemon has added to the rows of running jobs.
  std::map<std::string, Sums> added_;
};

}  // namespace vrampool
