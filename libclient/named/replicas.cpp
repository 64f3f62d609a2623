#include "libclient/named/replicas.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "libclient/named/reach.hpp"
#include "libclient/named/view.hpp"

namespace vrampool {
namespace {

constexpr Bytes staging_size = 16_MiB;

Result<> copy_through_host(Backend& backend, RawMapping source, RawMapping target) {
  std::vector<std::byte> staging(std::min(staging_size, source.size).count());
  for (Bytes done; done < source.size; done += staging_size) {
    const auto part = std::span{staging}.first(std::min(staging_size, source.size - done).count());
    TRY(backend.read(source.device, source.base + done.count(), part));
    TRY(backend.write(target.device, target.base + done.count(), part));
  }
  return {};
}

}  // namespace

Result<> update_replicas(Connection& connection, const RemoteSegment& remote, int device,
                         Address source, Bytes to) {
  const wire::NamedSegmentT& segment = remote.described();
  Backend& backend = connection.backend();
  // The replicas have one tail in host memory, which therefore is left out.
  for (const wire::NamedChunk& chunk : segment.chunks) {
    const Bytes offset{chunk.offset()};
    const Bytes first = std::max(remote.published(), offset);
    const Bytes size = std::min(to, offset + Bytes{chunk.size()}).beyond(first);
    if (!size || chunk.device() == in_host_memory) continue;
    const auto owner = ordinal_of(backend, segment.devices[chunk.device()]);
    if (!owner) {
      return error(Status::unsupported, "This process does not see {}, which has a replica of {}.",
                   segment.devices[chunk.device()], quote(segment.name));
    }
    if (*owner == device) continue;

    // With a link, the other GPU needs no context in this process.
    TRY_VALUE(linked, backend.can_access(device, *owner));
    TRY_VALUE(reservation, backend.reserve(Bytes{chunk.size()}, 0));
    SegmentView replica{connection,
                        {remote.id(), linked ? device : *owner, chunk.device(), offset},
                        std::move(reservation)};
    TRY(replica.extend(segment, first + size, Access::read_write));
    const Address original = source + first.count();
    TRY(linked ? backend.copy(device, replica.address_of(first), original, size)
               : copy_through_host(backend, {device, original, size},
                                   {*owner, replica.address_of(first), size}));
  }
  return {};
}

}  // namespace vrampool
