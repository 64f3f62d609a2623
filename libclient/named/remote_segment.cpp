#include "libclient/named/remote_segment.hpp"

namespace vrampool {
namespace {

int64_t to_wire(std::optional<Duration> duration) { return duration ? *duration / 1ms : -1; }

}  // namespace

Result<> RemoteSegment::ask(Message request, const Channel::Gain& gain) {
  TRY_VALUE(reply, channel_.ask(std::move(request), gain));
  TRY_VALUE(named, reply.message.expect<wire::NamedT>());
  open_ = true;
  if (!named->segment) return error(Status::protocol, "The daemon described no segment.");
  described_ = *named->segment;
  filling_ = named->filling;
  lost_ = named->lost;
  return {};
}

Result<> RemoteSegment::open(const std::string& name, const SegmentOptions& options) {
  wire::OpenNamedT open{.hold = number(id_),
                        .name = name,
                        .write = options.write,
                        .wait_ms = to_wire(options.wait),
                        .create = options.create,
                        .gid = options.group ? int64_t{*options.group} : -1,
                        .mode = options.mode,
                        .keep_ms = to_wire(options.keep),
                        .reloadable = options.reloadable};
  if (options.owner.empty()) return ask(std::move(open), id_);
  wire::OpenNamedOfT of_owner;
  of_owner.owner = options.owner;
  of_owner.open = std::make_unique<wire::OpenNamedT>(std::move(open));
  return ask(std::move(of_owner), id_);
}

Result<> RemoteSegment::refresh() { return ask(wire::GetNamedT{.hold = number(id_)}); }

Result<> RemoteSegment::lay_out(wire::LayOutNamedT layout) {
  layout.hold = number(id_);
  return ask(std::move(layout));
}

Result<> RemoteSegment::grow(Bytes from, Bytes to) {
  return ask(
      wire::GrowNamedT{.hold = number(id_), .from_bytes = from.count(), .bytes = to.count()});
}

Result<> RemoteSegment::publish(Bytes size, const Shape& shape) {
  return ask(wire::PublishNamedT{.hold = number(id_), .bytes = size.count(), .shape = shape});
}

// Even a request that was interrupted may have made this attachment the filler.
void RemoteSegment::abandon(const Error& failure) {
  filling_ = false;
  if (failure.status == Status::no_daemon) return;
  (void)channel_.ask(wire::AbandonNamedT{.hold = number(id_)});
}

void RemoteSegment::close() {
  filling_ = false;
  if (std::exchange(open_, false)) channel_.give_back(id_);
}

}  // namespace vrampool
