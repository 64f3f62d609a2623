#include "libclient/link/holdings.hpp"

namespace vrampool {
namespace {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

// A kind of item with no case does not compile.
template <class... Cases>
auto match(const Holdings::Item& item, Cases... cases) {
  return std::visit(Overloaded<Cases...>{cases...}, item);
}

Bytes size_of(const Holdings::Chunks& chunks) {
  Bytes size;
  for (const wire::Chunk& chunk : chunks.list) size += Bytes{chunk.size()};
  return size;
}

}  // namespace

bool Holdings::is_granted(const Item& item, const Message& reply) {
  return match(
      item, [&](const Chunks&) { return reply.as<wire::GrantedT>() != nullptr; },
      [&](SegmentId) { return reply.as<wire::DoneT>() != nullptr; },
      [&](AttachmentId) { return reply.as<wire::NamedT>() != nullptr; });
}

Message Holdings::message_to_give_back(const Item& item) {
  return match(
      item,
      [](const Chunks& chunks) -> Message {
        return wire::ReturnT{.device = chunks.device, .chunks = chunks.list};
      },
      [](SegmentId id) -> Message { return wire::CloseSegmentT{.segment = number(id)}; },
      [](AttachmentId id) -> Message { return wire::CloseNamedT{.hold = number(id)}; });
}

void Holdings::add(const Item& item) {
  match(
      item, [&](const Chunks& chunks) { held_[chunks.device] += size_of(chunks); },
      [&](SegmentId id) { segments_.insert(id); },
      [&](AttachmentId id) { attachments_.insert(id); });
}

void Holdings::remove(const Item& item) {
  match(
      item, [&](const Chunks& chunks) { held_[chunks.device] -= size_of(chunks); },
      [&](SegmentId id) { segments_.erase(id); }, [&](AttachmentId id) { attachments_.erase(id); });
}

void Holdings::declare(wire::JoinT& join, std::span<const DeviceInfo> devices) const {
  for (const DeviceInfo& device : devices) {
    const auto held = held_.find(device.uuid);
    append(join.devices, device.uuid, held != held_.end() ? held->second : 0_B);
  }
  for (const SegmentId id : segments_) join.segments.push_back(number(id));
  for (const AttachmentId id : attachments_) join.holds.push_back(number(id));
  join.loans = static_cast<uint32_t>(loans_.size());
}

}  // namespace vrampool
