// The requests that cannot be served until a named segment changes.
#pragma once

#include <list>

#include "daemon/named/catalog.hpp"

namespace vrampool {

class Waits {
 public:
  struct Wait {
    Reply reply;
    uint64_t segment = 0;
    std::function<bool(const NamedSegment&)> goes_on;
    // Handles the request anew.
    std::function<Result<>()> retry;
    TimePoint deadline = TimePoint::max();
    bool creates = false;
    TimePoint since;
  };

  Waits(Scheduler& scheduler, Dispatcher& dispatcher, const Roster& roster, Catalog& catalog);

  void add(Wait wait);
  // Retries those that are over, and says when to call it again if nothing changes.
  TimePoint serve(TimePoint now);
  const std::list<Wait>& all() const { return waits_; }
  size_t count(const NamedSegment& segment) const;
  // A sentence on who is filling it.
  std::string reason(const NamedSegment& segment) const;

 private:
  Scheduler& scheduler_;
  const Roster& roster_;
  Catalog& catalog_;
  std::list<Wait> waits_;
};

}  // namespace vrampool
