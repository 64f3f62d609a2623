#include "daemon/named/named_segment.hpp"

#include <sys/stat.h>

#include "base/text.hpp"

namespace vrampool {

Result<> NamedSegment::check_access(const Session& session, bool write) const {
  const int shift = session.user.uid == record.uid ? 6 : session.is_in_group(record.gid) ? 3 : 0;
  const uint32_t needed = S_IROTH | (write ? S_IWOTH : 0);
  if (session.user.uid == 0 || (record.mode >> shift & needed) == needed) return {};
  return error(Status::denied,
               "Segment {} belongs to {}, and its mode of {:04o} with group {} does not let {} {} "
               "it. Its owner can create it again with a wider mode.",
               quote(record.name), owner.name, record.mode, record.gid, session.user.name,
               write ? "write" : "read");
}

Result<> NamedSegment::check_not_lost() const {
  if (!lost) return {};
  return error(Status::not_found,
               "Segment {} was lost when the daemon was replaced: only a restart under systemd "
               "keeps segments. What is mapped stays valid. Create the segment again.",
               quote(record.name));
}

Message NamedSegment::describe(bool filling) const {
  wire::NamedT named;
  named.segment = std::make_unique<SegmentRecord>(record);
  named.filling = filling;
  named.lost = lost;
  return named;
}

std::optional<DeviceId> NamedSegment::device_of(const wire::NamedChunk& chunk,
                                                const DeviceList& devices) const {
  return devices.find(record.devices[chunk.device() == in_host_memory ? 0 : chunk.device()]);
}

std::vector<Batch> NamedSegment::batches_of(const NamedChunks& chunks, size_t first,
                                            const DeviceList& devices) const {
  std::map<int32_t, Batch> places;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const auto device = device_of(chunks[i], devices);
    if (!device) continue;
    Batch& batch = places[chunks[i].device()];
    batch.device = *device;
    batch.kind = chunks[i].device() == in_host_memory ? ChunkKind::pinned : ChunkKind::named;
    batch.chunks.push_back({ChunkId{first + i}, Bytes{chunks[i].size()}});
  }
  std::vector<Batch> batches;
  batches.reserve(places.size());
  for (auto& [place, batch] : places) batches.push_back(std::move(batch));
  return batches;
}

}  // namespace vrampool
