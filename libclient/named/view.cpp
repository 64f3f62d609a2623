#include "libclient/named/view.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace vrampool {

Result<> SegmentView::extend(const wire::NamedSegmentT& segment, Bytes to, Access access) {
  Bytes from = place_.from;
  for (const Mapping& mapping : mappings_) from += mapping->size;
  std::vector<uint32_t> wanted;
  for (uint32_t index = 0; index < segment.chunks.size(); ++index) {
    const wire::NamedChunk& chunk = segment.chunks[index];
    const bool ours = place_.copy == only_copy || chunk.device() == place_.copy ||
                      chunk.device() == in_host_memory;
    if (ours && Bytes{chunk.offset()} >= from && Bytes{chunk.offset()} < to) {
      wanted.push_back(index);
    }
  }
  std::vector<Mapping> fresh;
  for (size_t first = 0; first < wanted.size(); first += max_message_fds) {
    const size_t count = std::min(max_message_fds, wanted.size() - first);
    TRY(map_batch(segment, std::span{wanted}.subspan(first, count), fresh));
  }
  TRY(allow(fresh, access));
  std::ranges::move(fresh, std::back_inserter(mappings_));
  return {};
}

Result<> SegmentView::map_batch(const wire::NamedSegmentT& segment,
                                std::span<const uint32_t> indices, std::vector<Mapping>& fresh) {
  wire::FetchNamedT fetch{.hold = number(place_.attachment),
                          .chunks = {indices.begin(), indices.end()}};
  TRY_VALUE(reply, connection_.channel().ask(std::move(fetch)));
  TRY(reply.message.expect<wire::GrantedT>());
  if (reply.fds.size() != indices.size()) {
    return os_error(reply.message.fds_lost ? EMFILE : EPROTO,
                    text("Cannot receive the handles of segment {}", quote(segment.name)));
  }
  for (size_t i = 0; i < indices.size(); ++i) {
    const wire::NamedChunk& chunk = segment.chunks[indices[i]];
    TRY_VALUE(mapping, connection_.backend().map(place_.device, address_of(Bytes{chunk.offset()}),
                                                 Bytes{chunk.size()}, reply.fds[i]));
    fresh.push_back(std::move(mapping));
  }
  return {};
}

Result<> SegmentView::allow(Bytes from, Access access) {
  const auto first = std::ranges::find_if(mappings_, [&](const Mapping& mapping) {
    return mapping->base + mapping->size.count() > address_of(from);
  });
  return allow({first, mappings_.end()}, access);
}

Result<> SegmentView::allow(std::span<const Mapping> run, Access access) {
  if (run.empty()) return {};
  const Bytes size = Bytes{run.back()->base - run.front()->base} + run.back()->size;
  return connection_.backend().allow({place_.device, run.front()->base, size}, {&place_.device, 1},
                                     access);
}

}  // namespace vrampool
