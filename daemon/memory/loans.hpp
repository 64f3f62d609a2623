// The fds of a client's chunks, for itself or for a borrower of the same user's.
//
// If this daemon has no handle on a lent chunk, it recalls the lender's own fd, and passes that on.
// It neither imports nor keeps it.
#pragma once

#include "daemon/jobs/explainer.hpp"
#include "daemon/jobs/roster.hpp"
#include "daemon/memory/chunks.hpp"
#include "daemon/transport/dispatcher.hpp"

namespace vrampool {

class Loans {
 public:
  Loans(Scheduler& scheduler, Dispatcher& dispatcher, const Ledger& ledger, Roster& roster,
        Devices& devices, const Chunks& chunks, Explainer& explainer);

  // Asks the lenders that are connected, and gives up on those that are gone or late.
  void advance_recalls(TimePoint now);

 private:
  struct Recall {
    Reply reply;
    wire::FetchT fetch;
    TimePoint since;
    Duration patience;
    // A lender that reconnects is asked again.
    std::weak_ptr<Session> asked;
  };

  Result<> fetch(const Reply& reply, const wire::FetchT& fetch);
  Result<> check_limit(const Client& borrower, DeviceId device, Bytes bytes);
  // False if it has been answered.
  bool advance(uint64_t number, Recall& recall, TimePoint now);
  void on_recalled(Session& session, const wire::RecalledT& recalled, Fds fds);

  Scheduler& scheduler_;
  const Ledger& ledger_;
  Roster& roster_;
  Devices& devices_;
  const Chunks& chunks_;
  Explainer& explainer_;
  uint64_t last_number_ = 0;
  std::map<uint64_t, Recall> recalls_;
};

}  // namespace vrampool
