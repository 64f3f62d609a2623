// A client's own segments, and the chunks that go into and out of them.
#pragma once

#include "daemon/jobs/explainer.hpp"
#include "daemon/jobs/leases.hpp"
#include "daemon/memory/grants.hpp"

namespace vrampool {

class PrivateSegments {
 public:
  PrivateSegments(Scheduler& scheduler, Dispatcher& dispatcher, Arbiter& arbiter, Roster& roster,
                  const Leases& leases, Devices& devices, Chunks& chunks, Grants& grants,
                  Explainer& explainer);

 private:
  Result<> open(const Reply& reply, const wire::OpenSegmentT& open);
  void close(Session& session, const wire::CloseSegmentT& close);
  Result<> grow(const Reply& reply, const wire::GrowT& grow);
  Result<> regain(const Reply& reply, const wire::RegainT& regain);
  void take_back(Session& session, const wire::ReturnT& returned);
  Result<> refuse_oversize(const Reply& reply, const wire::OversizeT& oversize);

  void on_absent(const Client& client);
  void on_back(Client& client, const wire::JoinT& join);
  void on_end(const Client& client);
  // The client is known to have a heap there, and so a context. False if it was so already.
  bool note_heap(Client& client, DeviceId device);

  Scheduler& scheduler_;
  Arbiter& arbiter_;
  Roster& roster_;
  const Leases& leases_;
  Devices& devices_;
  Chunks& chunks_;
  Grants& grants_;
  Explainer& explainer_;
  // Those of the clients that are connected.
  std::unordered_map<ClientId, std::set<uint64_t>> segments_;
};

}  // namespace vrampool
