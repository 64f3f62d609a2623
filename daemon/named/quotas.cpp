#include "daemon/named/quotas.hpp"

#include "base/text.hpp"
#include "daemon/named/fd_store.hpp"
#include "daemon/system/limits.hpp"

namespace vrampool {
namespace {

static_assert(max_named_chunks_per_user <= max_message_chunks);

size_t excess_of(size_t count, size_t more, size_t most) {
  return more != 0 && count + more > most ? count + more - most : 0;
}

bool is_zero(const Footprint& footprint) {
  return footprint.segments == 0 && footprint.chunks == 0 && !footprint.pinned;
}

bool lessens(const NamedSegment& segment, const Footprint& excess) {
  const Footprint its = Footprint::of(segment.record.chunks);
  return excess.segments != 0 || (excess.chunks != 0 && its.chunks != 0) ||
         (excess.pinned && its.pinned);
}

}  // namespace

Footprint Footprint::of(const NamedChunks& chunks) {
  return {.chunks = chunks.size(), .pinned = bytes_on(chunks, in_host_memory)};
}

Footprint& Footprint::operator+=(const Footprint& more) {
  segments += more.segments;
  chunks += more.chunks;
  pinned += more.pinned;
  return *this;
}

bool Quotas::have_room(uid_t user, const Footprint& more) const {
  const Census over = excess(census(user, /*with_cached=*/true), more);
  return is_zero(over.all) && is_zero(over.own);
}

Result<> Quotas::make_room(uid_t user, const std::string& name, const Footprint& more) {
  const Census lasting = census(user, /*with_cached=*/false);
  Census over = excess(lasting, more);
  if (over.all.segments + over.own.segments != 0) {
    return error(Status::denied,
                 "The pool has {} named segments, {} of them this user's, and takes {} and {}. "
                 "Remove some with `vrampool segment rm`.",
                 lasting.all.segments, lasting.own.segments, max_named_segments,
                 max_named_segments_per_user);
  }
  if (over.all.pinned) {
    return error(Status::out_of_memory,
                 "Out of memory: segment {} cannot get {} of pinned host memory. Segments have {} "
                 "of it, and may have {}. Remove one, or ask an administrator to raise "
                 "pinned_limit.",
                 quote(name), more.pinned, lasting.all.pinned, pinned_limit());
  }
  if (over.all.chunks + over.own.chunks != 0) {
    return error(Status::out_of_memory,
                 "Segment {} needs {} more chunks, of up to {} each. Named segments have {}, {} of "
                 "them this user's, and may have {} and {}. Ask for less, or remove a segment.",
                 quote(name), more.chunks, max_named_chunk, lasting.all.chunks, lasting.own.chunks,
                 store_capacity(), max_named_chunks_per_user);
  }

  over = excess(census(user, /*with_cached=*/true), more);
  for (NamedSegment* cached : catalog_.cached()) {
    if (lessens(*cached, over.all) || (cached->record.uid == user && lessens(*cached, over.own))) {
      catalog_.drop(*cached, text("for segment {}", quote(name)));
      over = excess(census(user, /*with_cached=*/true), more);
    }
  }
  return {};
}

Quotas::Census Quotas::census(uid_t user, bool with_cached) const {
  Census census;
  for (const auto& [id, each] : catalog_.segments()) {
    const bool ends_at_once = each.record.removed && each.is_unused();
    if (ends_at_once || (each.is_cached() && !with_cached)) continue;
    Footprint its = Footprint::of(each.record.chunks);
    its.segments = 1;
    if (each.growth) its += Footprint::of(each.growth->chunks);
    census.all += its;
    if (each.record.uid == user) census.own += its;
  }
  return census;
}

Quotas::Census Quotas::excess(const Census& census, const Footprint& more) const {
  const auto& [all, own] = census;
  return {.all = {excess_of(all.segments, more.segments, max_named_segments),
                  excess_of(all.chunks, more.chunks, store_capacity()),
                  more.pinned.beyond(pinned_limit().beyond(all.pinned))},
          .own = {excess_of(own.segments, more.segments, max_named_segments_per_user),
                  excess_of(own.chunks, more.chunks, max_named_chunks_per_user)}};
}

Bytes Quotas::pinned_limit() const { return policy_.pinned_limit.of(machine_memory()); }

}  // namespace vrampool
