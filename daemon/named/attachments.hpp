// Clients' attachments to named segments, and which of them is a segment's filler.
#pragma once

#include "daemon/jobs/leases.hpp"
#include "daemon/named/catalog.hpp"

namespace vrampool {

// An attachment, with both its ends.
struct Attached {
  Client& client;
  uint64_t id;
  NamedSegment& segment;

  Attachment& attachment() const { return client.attachments.at(id); }
};

class Attachments {
 public:
  Attachments(Dispatcher& dispatcher, Roster& roster, const Leases& leases, const Chunks& chunks,
              Grants& grants, Catalog& catalog);

  // One of the sender's.
  Result<Attached> find(const Session& session, uint64_t id);
  // If it `creates` the segment, it is the filler.
  Result<> attach(const Attached& attached, bool write, bool creates);
  Result<> begin_fill(const Attached& attached);
  void end_fill(const Attached& attached);
  // Ties the attachments in the last daemon's leases to the segments that it left.
  void restore();

 private:
  Result<> describe(const Reply& reply, const wire::GetNamedT& get);
  Result<> fetch(const Reply& reply, const wire::FetchNamedT& fetch);
  Result<> abandon(const Reply& reply, const wire::AbandonNamedT& abandon);
  void close(Session& session, const wire::CloseNamedT& close);
  void keep_only(Client& client, const std::vector<uint64_t>& ids);
  // These two leave the lease to their callers.
  void stop_filling(const Attached& attached);
  void detach(const Attached& attached);

  Roster& roster_;
  const Leases& leases_;
  const Chunks& chunks_;
  Grants& grants_;
  Catalog& catalog_;
};

}  // namespace vrampool
