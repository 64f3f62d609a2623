// Fetches of lent chunks on which this daemon has no handle. Their lender is asked for its fds,
// which go on to the borrower. The daemon neither imports nor keeps them.
#pragma once

#include "daemon/jobs/roster.hpp"

namespace vrampool {

class Recalls {
 public:
  explicit Recalls(Roster& roster) : roster_(roster) {}

  // The caller has checked that the lender is the asker's own user's. `wait` is the borrower's.
  void add(const Asker& asker, const wire::FetchT& fetch, Duration wait);
  void on_recalled(const Session& from, uint64_t number, std::span<const UniqueFd> fds);
  // With no request, all of the session's.
  void cancel(const Session& session, std::optional<RequestId> request = {});
  // Asks the lenders that are connected, and gives up on those that are gone or late.
  void settle(TimePoint now);

 private:
  struct Pending {
    Asker asker;
    wire::FetchT fetch;
    TimePoint since;
    Duration patience;
    TimePoint told_at;
    // A lender that reconnects is asked again.
    std::weak_ptr<Session> asked;
  };

  // False if it has been answered.
  bool advance(uint64_t number, Pending& pending, TimePoint now);

  Roster& roster_;
  uint64_t last_number_ = 0;
  std::map<uint64_t, Pending> pending_;
};

}  // namespace vrampool
