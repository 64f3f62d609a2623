// The requests that go by a segment's name: getting or creating it, and removing it.
#pragma once

#include "daemon/named/attachments.hpp"
#include "daemon/named/quotas.hpp"
#include "daemon/named/waits.hpp"

namespace vrampool {

class Opening {
 public:
  Opening(Scheduler& scheduler, Dispatcher& dispatcher, Roster& roster, Catalog& catalog,
          Quotas& quotas, Attachments& attachments, Waits& waits);

 private:
  Result<> open_own(const Reply& reply, const wire::OpenNamedT& request);
  Result<> open_of(const Reply& reply, const wire::OpenNamedOfT& request);
  Result<> open(const Reply& reply, const std::string& owner, const wire::OpenNamedT& open,
                TimePoint deadline);
  Result<NamedSegment*> create(const Session& session, const wire::OpenNamedT& open);
  Result<> remove_own(const Reply& reply, const wire::RemoveNamedT& request);
  Result<> remove_of(const Reply& reply, const wire::RemoveNamedOfT& request);

  Scheduler& scheduler_;
  Roster& roster_;
  Catalog& catalog_;
  Quotas& quotas_;
  Attachments& attachments_;
  Waits& waits_;
};

}  // namespace vrampool
