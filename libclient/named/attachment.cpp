// Opening a segment and reading it. Filling is in filling.cpp.
#include "libclient/named/attachment.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/timeline.hpp"

namespace vrampool {
namespace {

static_assert(max_dimensions == VRAMPOOL_MAX_DIMENSIONS);

int64_t to_wire(std::optional<Duration> duration) { return duration ? *duration / 1ms : -1; }

// A rank that starts late must find the shape that it was told of, though the segment has grown.
Shape first_shape(const wire::NamedSegmentT& segment) {
  Shape shape = segment.shape;
  if (!shape.empty() && shape[0] != 0 && segment.bytes >= shape[0]) {
    shape[0] = segment.first_bytes / (segment.bytes / shape[0]);
  }
  return shape;
}

}  // namespace

Result<> Attachment::ask(const std::function<Message()>& request) {
  TRY_VALUE(reply, connection_.ask(request));
  TRY_VALUE(named, reply.message.expect<wire::NamedT>());
  held_ = true;
  if (!named->segment) return error(Status::protocol, "The daemon described no segment.");
  segment_ = *named->segment;
  filling_ = named->filling;
  lost_ = named->lost;
  return {};
}

Result<> Attachment::open(const std::string& name) {
  TRY(check_name("segment name", name));
  if (options_.device) TRY(client_.heap_of(*options_.device));
  device_ = options_.device.value_or(0);
  const wire::OpenNamedT open{.hold = hold_,
                              .name = name,
                              .write = options_.write,
                              .wait_ms = to_wire(options_.wait),
                              .create = options_.create,
                              .gid = options_.group ? int64_t{*options_.group} : -1,
                              .mode = options_.mode,
                              .keep_ms = to_wire(options_.keep)};
  TRY(ask([&]() -> Message {
    if (options_.owner.empty()) return open;
    wire::OpenNamedOfT of_owner;
    of_owner.owner = options_.owner;
    of_owner.open = std::make_unique<wire::OpenNamedT>(open);
    return of_owner;
  }));
  if (filling_) return {};
  TRY(check_expected(segment_.dtype, segment_.shape, first_shape(segment_)));
  TRY_VALUE(device, choose_device(segment_.devices, segment_.replicated));
  device_ = device;
  if (!segment_.replicated) TRY(check_reach(segment_.devices, /*directly=*/true));
  TRY(reserve());
  return map_published();
}

Result<> Attachment::check_expected(std::string_view dtype, const Shape& shape,
                                    const Shape& first) const {
  const std::string_view wanted_dtype = options_.dtype ? options_.dtype->name : dtype;
  const Shape wanted = options_.shape.value_or(shape);
  if (wanted_dtype == dtype && (matches(wanted, shape) || matches(wanted, first))) return {};
  return error(Status::invalid_argument,
               "Segment {} is {} {}, and {} {} was asked for. Use another name, or remove it with "
               "`vrampool segment rm` if it is out of date.",
               quote(segment_.name), dtype, shape_text(shape), wanted_dtype, shape_text(wanted));
}

Result<int> Attachment::choose_device(const std::vector<std::string>& devices,
                                      bool replicated) const {
  if (options_.device && !replicated) return *options_.device;
  std::string all;
  for (const std::string& uuid : devices) {
    const auto ordinal = ordinal_of(connection_.backend(), uuid);
    if (ordinal && options_.device.value_or(*ordinal) == *ordinal) return *ordinal;
    all += text("{}{}", all.empty() ? "" : ", ", uuid);
  }
  if (options_.device) {
    return error(Status::unsupported,
                 "Segment {} has no replica on device {}, only on {}. Create it with that device "
                 "among its `devices`.",
                 quote(segment_.name), *options_.device, all);
  }
  return error(Status::unsupported,
               "Segment {} lies on {}, which this process does not see. Check "
               "CUDA_VISIBLE_DEVICES.",
               quote(segment_.name), all);
}

Result<> Attachment::check_reach(const std::vector<std::string>& devices, bool directly) const {
  for (const std::string& uuid : devices) {
    const auto owner = ordinal_of(connection_.backend(), uuid);
    if (!owner) {
      return error(Status::unsupported,
                   "Segment {} has memory on {}, which this process does not see. Add that to "
                   "CUDA_VISIBLE_DEVICES.",
                   quote(segment_.name), uuid);
    }
    TRY_VALUE(linked, connection_.backend().can_access(device_, *owner));
    if (directly && !linked) {
      return error(Status::unsupported,
                   "Segment {} has memory on device {}, to which device {} has no peer link (see "
                   "`nvidia-smi topo -p2p r`). Create it with the placement `replicated`.",
                   quote(segment_.name), *owner, device_);
    }
  }
  return {};
}

Result<> Attachment::reserve() {
  const Bytes size = std::max(Bytes{segment_.max_bytes}, 1_B).round_up(Bytes{segment_.granule});
  TRY_VALUE(reservation, connection_.backend().reserve(size, segment_.address));
  int32_t copy = SegmentView::only_copy;
  if (segment_.replicated) {
    const std::string& own = connection_.backend().devices()[device_].uuid;
    copy =
        static_cast<int32_t>(std::ranges::find(segment_.devices, own) - segment_.devices.begin());
  }
  view_.emplace(connection_, SegmentView::Place{hold_, device_, copy}, std::move(reservation));
  dtype_ = segment_.dtype;
  return {};
}

// A write to one replica would reach no other.
Access Attachment::lasting_access() const {
  return options_.write && !segment_.replicated ? Access::read_write : Access::read;
}

Result<> Attachment::map_published() {
  const TimelineRange range{"attach", Bytes{segment_.bytes} - size_};
  TRY(view_->extend(segment_, Bytes{segment_.bytes}, lasting_access()));
  shape_ = segment_.shape;
  size_ = Bytes{segment_.bytes};
  return {};
}

Result<> Attachment::refresh() {
  const std::lock_guard lock{mutex_};
  if (filling_) return {};
  TRY(check_range(0_B, 0_B));
  TRY(ask([&] { return wire::GetNamedT{.hold = hold_}; }));
  return map_published();
}

Result<> Attachment::check_range(Bytes offset, Bytes size) const {
  if (!view_) {
    return error(Status::invalid_argument, "Segment {} has no memory. {}", quote(segment_.name),
                 held_ ? "Allocate it first." : "Its allocation failed, so close it.");
  }
  if (offset <= size_ && size <= size_ - offset) return {};
  return error(Status::invalid_argument,
               "{} bytes at offset {} do not fit in the {} of segment {}.", size.count(),
               offset.count(), size_.count(), quote(segment_.name));
}

Result<> Attachment::write(Bytes offset, std::span<const std::byte> from) {
  std::unique_lock lock{mutex_};
  TRY(check_range(offset, Bytes{from.size()}));
  if (from.empty()) return {};
  if (lasting_access() == Access::read && (!filling_ || offset < Bytes{segment_.bytes})) {
    return error(Status::denied, "The published bytes of segment {} are read-only here. {}",
                 quote(segment_.name),
                 segment_.replicated ? "It is replicated, and a write would reach one copy only."
                                     : "Open it with the access `write`.");
  }
  const Address to = view_->address_of(offset);
  // So that several threads can load at once.
  lock.unlock();
  return connection_.backend().write(device_, to, from);
}

Result<> Attachment::read(Bytes offset, std::span<std::byte> to) {
  std::unique_lock lock{mutex_};
  TRY(check_range(offset, Bytes{to.size()}));
  if (to.empty()) return {};
  const Address from = view_->address_of(offset);
  lock.unlock();
  return connection_.backend().read(device_, from, to);
}

vrampool_segment_info Attachment::info() const {
  const std::lock_guard lock{mutex_};
  const Address address = view_ ? view_->address_of(0_B) : 0;
  vrampool_segment_info info{.size = sizeof info,
                             .address = reinterpret_cast<void*>(address),
                             .bytes = size_.count(),
                             .max_bytes = segment_.max_bytes,
                             .dtype = dtype_.c_str(),
                             .dimensions = std::min(shape_.size(), max_dimensions),
                             .chunks_mapped = view_ ? view_->chunks() : 0,
                             .device = device_,
                             .filling = filling_ ? 1 : 0,
                             .writable = filling_ || lasting_access() == Access::read_write ? 1 : 0,
                             .common_address = address != 0 && address == segment_.address ? 1 : 0};
  std::copy_n(shape_.begin(), info.dimensions, info.shape);
  return info;
}

bool Attachment::try_unmap() {
  if (!view_) return true;
  // Nobody has said which streams use the segment, and unmapping under a kernel faults it.
  return (*client_.heap_of(device_))->fences().unless_paused([&] {
    (void)connection_.backend().synchronize(device_);
    view_.reset();
  });
}

void Attachment::let_go() {
  view_.reset();
  filling_ = false;
  if (std::exchange(held_, false)) connection_.post(wire::CloseNamedT{.hold = hold_});
}

}  // namespace vrampool
