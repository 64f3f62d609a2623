// What every function of the C API shares: errors become a status and a message, and no exception
// leaves the library.
#pragma once

#include <vrampool/vrampool.h>

#include <exception>

#include "libclient/named/attachments.hpp"
#include "libclient/residency/client.hpp"

struct vrampool_client : vrampool::PoolClient {
  using PoolClient::PoolClient;

  // A member, so that they close while the connection is still there.
  vrampool::Attachments attachments;
};

namespace vrampool {

// Keeps the message for vrampool_last_error.
vrampool_status report(const Error& failure) noexcept;
vrampool_status report(const std::exception& failure) noexcept;

vrampool_range describe(const Range& range);
Result<> require(const void* argument, const char* name);
Result<> check_usable(const vrampool_client* client);
// Every malloc but a warm one comes here, straight after its one try on the fast path. One that
// grows goes on from the client's allocate() to DeviceHeap::allocate_slowly().
vrampool_status malloc_slowly(vrampool_client* client, GraphPoolId graph_pool, int device,
                              size_t bytes, void* stream, void** out, Bytes most_held = max_size);

// `body` returns a Result<>.
template <class Body>
vrampool_status guarded(Body body) noexcept {
  try {
    const Result<> result = body();
    return result ? VRAMPOOL_OK : report(result.error());
  } catch (const std::exception& failure) {
    return report(failure);
  }
}

template <class Body>
vrampool_status guarded(const vrampool_client* client, Body body) noexcept {
  return guarded([&]() -> Result<> {
    TRY(check_usable(client));
    return body();
  });
}

}  // namespace vrampool
