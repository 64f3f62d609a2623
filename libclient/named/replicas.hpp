#pragma once

#include "libclient/link/connection.hpp"
#include "libclient/named/remote_segment.hpp"

namespace vrampool {

// Copies what is not published yet, below the offset `to`, from the replica at `source`, which is
// on `device`, to all the others.
Result<> update_replicas(Connection& connection, const RemoteSegment& remote, int device,
                         Address source, Bytes to);

}  // namespace vrampool
