// What one daemon has seen of one job, on its way to a JobRecord.
#pragma once

#include "daemon/jobs/roster.hpp"
#include "metrics/job_record.hpp"

namespace vrampool {

class Biography {
 public:
  // `waited` is the time before this.
  Biography(JobRecord first, Duration waited, TimePoint now)
      : record_(std::move(first)), waited_before_(waited), observed_at_(now) {}

  // Call it every second, and before a client or the job leaves the ledger. True if the job has
  // reached a new peak.
  bool observe(const Job& job, const Roster& roster, const Arbiter& arbiter, TimePoint now);
  // From a launcher. A failure stands, whatever another launcher of the job says later.
  void on_command_end(int exit_status, int signal);
  void on_client_end(const Client& client);
  JobRecord record(bool has_ended) const;

 private:
  struct End {
    Ending ending = Ending::unknown;
    std::optional<int> exit_status;
    std::optional<int> signal;
  };

  JobRecord record_;
  Duration waited_before_;
  TimePoint observed_at_;
  bool was_refused_ = false;
  std::optional<End> of_command_;
  // The last to end is the one that a shell waits for.
  End of_last_client_;
};

}  // namespace vrampool
