// One named segment. docs/segments.md gives the rules in words.
//
// It has an account of its own on the ledger, under its owner's uid, so that its growth reclaims,
// waits and is capped like a job's. It is recorded in the state file, its attachments in their
// clients' leases, and its chunks' fds in systemd's store.
#pragma once

#include "daemon/memory/grants.hpp"
#include "daemon/named/layout.hpp"

namespace vrampool {

// A client, and the id that it gave its attachment.
using AttachmentKey = std::pair<ClientId, uint64_t>;

struct NamedSegment {
  struct Growth {
    OrderId order{};
    NamedChunks chunks;
  };

  SegmentRecord record;
  User owner;
  JobId job{};
  ClientId account{};
  // Its chunks went with an earlier daemon.
  bool lost = false;
  // It goes with its attachments, and their clients have all lost their connections.
  bool leaving = false;
  std::set<AttachmentKey> attachments;
  std::optional<AttachmentKey> filler;
  // The segment lasts at least as long as this.
  std::optional<Growth> growth;

  bool is_unused() const { return attachments.empty() && !growth; }
  // It is there only to save its next user the loading, and so is dropped for any other need.
  bool is_cached() const { return record.reloadable && !record.removed && is_unused(); }
  // As for a file.
  Result<> check_access(const Session& session, bool write) const;
  Result<> check_not_lost() const;
  // What a client is told of it.
  Message describe(bool filling) const;

  // Where a chunk of the segment's is, or is pinned near. Only a lost segment can have a device
  // that is not in the pool.
  std::optional<DeviceId> device_of(const wire::NamedChunk& chunk, const DeviceList& devices) const;
  // A chunk's id is its place in the record's list, in which `chunks` begin at `first`.
  std::vector<Batch> batches_of(const NamedChunks& chunks, size_t first,
                                const DeviceList& devices) const;
};

}  // namespace vrampool
