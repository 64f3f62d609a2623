#include "libclient/named/attachment.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "base/timeline.hpp"
#include "libclient/link/interrupt.hpp"
#include "libclient/named/reach.hpp"
#include "libclient/named/replicas.hpp"

namespace vrampool {
namespace {

static_assert(max_dimensions == VRAMPOOL_MAX_DIMENSIONS);

// A rank that starts late must find the shape that it was told of, though the segment has grown.
Shape first_shape(const wire::NamedSegmentT& segment) {
  Shape shape = segment.shape;
  if (!shape.empty() && shape[0] != 0 && segment.bytes >= shape[0]) {
    shape[0] = segment.first_bytes / (segment.bytes / shape[0]);
  }
  return shape;
}

}  // namespace

// ---- Opening

Result<> Attachment::open(const std::string& name) {
  TRY(check_name("segment name", name));
  if (options_.device) TRY(client_.heap_of(*options_.device));
  const Lock lock{mutex_};
  device_ = options_.device.value_or(0);
  TRY(remote_.open(name, options_));
  if (remote_.filling()) return {};
  const wire::NamedSegmentT& segment = remote_.described();
  TRY(check_expected(segment.dtype, segment.shape, first_shape(segment)));
  TRY(settle_on_device(segment.devices, segment.replicated));
  TRY(reserve());
  return map_published();
}

Result<> Attachment::refresh() {
  const Lock lock{mutex_};
  if (remote_.filling()) return {};
  TRY(check_range(0_B, 0_B));
  TRY(remote_.refresh());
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
               quote(name()), dtype, shape_text(shape), wanted_dtype, shape_text(wanted));
}

Result<> Attachment::settle_on_device(std::span<const std::string> devices, bool replicated) {
  TRY_VALUE(device, choose_device(backend_, name(), devices, replicated, options_.device));
  device_ = device;
  return replicated ? Result<>{} : check_reach(backend_, name(), devices, device_);
}

Result<> Attachment::reserve() {
  const wire::NamedSegmentT& segment = remote_.described();
  const Bytes size = std::max(Bytes{segment.max_bytes}, 1_B).round_up(Bytes{segment.granule});
  TRY_VALUE(reservation, backend_.reserve(size, segment.address));
  int32_t copy = SegmentView::only_copy;
  if (segment.replicated) {
    const auto own = std::ranges::find(segment.devices, backend_.devices()[device_].uuid);
    copy = static_cast<int32_t>(own - segment.devices.begin());
  }
  view_.emplace(client_.connection(), SegmentView::Place{remote_.id(), device_, copy},
                std::move(reservation));
  dtype_ = segment.dtype;
  return {};
}

// A write to one replica would reach no other.
Access Attachment::lasting_access() const {
  return options_.write && !remote_.described().replicated ? Access::read_write : Access::read;
}

Result<> Attachment::map_published() {
  const TimelineRange range{"attach", remote_.published().beyond(size_)};
  TRY(view_->extend(remote_.described(), remote_.published(), lasting_access()));
  shape_ = remote_.described().shape;
  size_ = remote_.published();
  return {};
}

// ---- Filling

Result<> Attachment::allocate(const Dtype& dtype, const Shape& shape) {
  const Lock lock{mutex_};
  if (!remote_.filling() || view_) {
    return error(Status::invalid_argument,
                 "Only the filler of segment {} can allocate it, and only once.", quote(name()));
  }
  TRY_VALUE(size, size_of(dtype, shape));
  TRY(check_expected(dtype.name, shape, shape));
  const Bytes most = options_.most.value_or(size);
  if (size > most) {
    return error(Status::invalid_argument,
                 "Segment {} would have {} bytes, and its max_size is {}. Raise that.",
                 quote(name()), size.count(), most.count());
  }
  TRY_VALUE(devices, devices_to_lay_out_on());
  TRY(settle_on_device(devices, options_.replicated));

  // Only the end of the attachment gives back chunks that could not be mapped.
  ScopeExit give_up{[this]() REQUIRES(mutex_) {
    view_.reset();
    remote_.close();
  }};
  TRY(remote_.lay_out({.devices = devices,
                       .replicated = options_.replicated && devices.size() > 1,
                       .max_bytes = most.count(),
                       .host_after = options_.host_after.count(),
                       .dtype = std::string{dtype.name}}));
  TRY(reserve());
  TRY(enlarge(shape, size));
  give_up.dismiss();
  return {};
}

Result<std::vector<std::string>> Attachment::devices_to_lay_out_on() const {
  std::vector<int> ordinals = options_.devices;
  for (int device = 0; options_.all_devices && device < client_.device_count(); ++device) {
    if (client_.connection().pool_size(device)) ordinals.push_back(device);
  }
  if (ordinals.empty()) ordinals.push_back(device_);
  std::vector<std::string> uuids;
  for (const int device : ordinals) {
    TRY(client_.heap_of(device));
    uuids.push_back(backend_.devices()[device].uuid);
  }
  return uuids;
}

Result<> Attachment::grow(uint64_t rows) {
  const Lock lock{mutex_};
  TRY(check_range(0_B, 0_B));
  if (shape_.empty() || rows < shape_[0]) {
    return error(Status::invalid_argument,
                 "Segment {} is {}, and cannot grow to {} rows. A segment never shrinks.",
                 quote(name()), shape_text(shape_), rows);
  }
  Shape shape = shape_;
  shape[0] = rows;
  TRY_VALUE(dtype, parse_dtype(dtype_));
  TRY_VALUE(size, size_of(dtype, shape));
  TRY(check_reach(backend_, name(), remote_.described().devices, /*reader=*/std::nullopt));

  const bool was_filling = remote_.filling();
  auto enlarged = enlarge(std::move(shape), size);
  if (!enlarged && !was_filling) remote_.abandon(enlarged.error());
  return enlarged;
}

Result<> Attachment::enlarge(Shape shape, Bytes size) {
  TRY(remote_.grow(size_, size));
  if (lasting_access() == Access::read) TRY(view_->allow(size_, Access::read_write));
  TRY(view_->extend(remote_.described(), size, Access::read_write));
  shape_ = std::move(shape);
  size_ = size;
  return {};
}

Result<> Attachment::publish(Stream stream) {
  const Lock lock{mutex_};
  TRY(check_range(0_B, 0_B));
  if (!remote_.filling()) {
    return error(Status::invalid_argument, "Segment {} has nothing to publish. Grow it first.",
                 quote(name()));
  }
  TRY(await_writes(stream));

  const Bytes published = remote_.published();
  if (remote_.described().replicated) {
    TRY(update_replicas(client_.connection(), remote_, device_, view_->address_of(0_B), size_));
  }
  const bool locks = lasting_access() == Access::read;
  if (locks) TRY(view_->allow(published, Access::read));
  auto told = remote_.publish(size_, shape_);
  if (!told && locks) (void)view_->allow(published, Access::read_write);
  if (!told || !remote_.lost()) return told;
  return error(Status::not_found,
               "Segment {} was lost before it was published, since the daemon was replaced: only a "
               "restart under systemd keeps segments. What is mapped stays valid, and no other "
               "process can open it. Create the segment again.",
               quote(name()));
}

Result<> Attachment::await_writes(Stream stream) {
  TRY_VALUE(heap, client_.heap_of(device_));
  const InterruptWatch interrupt;
  TRY_VALUE(drained, heap->fences().drain({device_, stream}, [&] { return !interrupt.fired(); }));
  if (interrupt.fired()) {
    return error(Status::interrupted, "Interrupted while waiting for the filler's stream.");
  }
  if (drained) return {};
  return error(Status::invalid_argument,
               "A segment cannot be published during a graph capture. End the capture first.");
}

// ---- Using what is mapped

Result<> Attachment::check_range(Bytes offset, Bytes size) const {
  if (!view_) {
    return error(Status::invalid_argument, "Segment {} has no memory. {}", quote(name()),
                 remote_.is_open() ? "Allocate it first." : "Its allocation failed, so close it.");
  }
  if (offset <= size_ && size <= size_ - offset) return {};
  return error(Status::invalid_argument,
               "{} bytes at offset {} do not fit in the {} of segment {}.", size.count(),
               offset.count(), size_.count(), quote(name()));
}

Result<> Attachment::write(Bytes offset, std::span<const std::byte> from) {
  Lock lock{mutex_};
  TRY(check_range(offset, Bytes{from.size()}));
  if (from.empty()) return {};
  if (lasting_access() == Access::read && (!remote_.filling() || offset < remote_.published())) {
    return error(
        Status::denied, "The published bytes of segment {} are read-only here. {}", quote(name()),
        remote_.described().replicated ? "It is replicated, and a write would reach one copy only."
                                       : "Open it with the access `write`.");
  }
  const int device = device_;
  const Address to = view_->address_of(offset);
  // So that several threads can load at once.
  lock.unlock();
  return backend_.write(device, to, from);
}

Result<> Attachment::read(Bytes offset, std::span<std::byte> to) {
  Lock lock{mutex_};
  TRY(check_range(offset, Bytes{to.size()}));
  if (to.empty()) return {};
  const int device = device_;
  const Address from = view_->address_of(offset);
  lock.unlock();
  return backend_.read(device, from, to);
}

vrampool_segment_info Attachment::info() const {
  const Lock lock{mutex_};
  const wire::NamedSegmentT& segment = remote_.described();
  const bool filling = remote_.filling();
  const Address address = view_ ? view_->address_of(0_B) : 0;
  vrampool_segment_info info{.size = sizeof info,
                             .address = reinterpret_cast<void*>(address),
                             .bytes = size_.count(),
                             .max_bytes = segment.max_bytes,
                             .dtype = dtype_.c_str(),
                             .dimensions = std::min(shape_.size(), max_dimensions),
                             .chunks_mapped = view_ ? view_->chunks() : 0,
                             .device = device_,
                             .filling = filling ? 1 : 0,
                             .writable = filling || lasting_access() == Access::read_write ? 1 : 0,
                             .common_address = address != 0 && address == segment.address ? 1 : 0};
  std::copy_n(shape_.begin(), info.dimensions, info.shape);
  return info;
}

bool Attachment::try_unmap() {
  const Lock lock{mutex_};
  if (!view_) return true;
  Fences& fences = (*client_.heap_of(device_))->fences();
  return fences.unless_capturing([this, device = device_, view = &view_] {
    // Nobody has said which streams use the segment, and unmapping under a kernel faults it.
    (void)backend_.synchronize(device);
    view->reset();
  });
}

}  // namespace vrampool
