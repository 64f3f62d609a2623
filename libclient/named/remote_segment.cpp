// Giving a segment memory, and publishing it.
#include <algorithm>

#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "libclient/link/interrupt.hpp"
#include "libclient/named/attachment.hpp"

namespace vrampool {

Result<std::vector<std::string>> Attachment::chosen_devices() const {
  std::vector<int> ordinals = options_.devices;
  for (int device = 0; options_.all_devices && device < client_.device_count(); ++device) {
    if (connection_.pool_size(device)) ordinals.push_back(device);
  }
  if (ordinals.empty()) ordinals.push_back(device_);
  std::vector<std::string> uuids;
  for (const int device : ordinals) {
    TRY(client_.heap_of(device));
    uuids.push_back(connection_.backend().devices()[device].uuid);
  }
  return uuids;
}

Result<> Attachment::allocate(const Dtype& dtype, const Shape& shape) {
  const std::lock_guard lock{mutex_};
  if (!filling_ || view_) {
    return error(Status::invalid_argument,
                 "Only the filler of segment {} can allocate it, and only once.",
                 quote(segment_.name));
  }
  TRY_VALUE(size, size_of(dtype, shape));
  TRY(check_expected(dtype.name, shape, shape));
  const Bytes most = options_.most.value_or(size);
  if (size > most) {
    return error(Status::invalid_argument,
                 "Segment {} would have {} bytes, and its max_size is {}. Raise that.",
                 quote(segment_.name), size.count(), most.count());
  }
  TRY_VALUE(devices, chosen_devices());
  TRY_VALUE(device, choose_device(devices, options_.replicated));
  device_ = device;
  TRY(check_reach(devices, /*directly=*/!options_.replicated));

  // Only the end of the hold gives back chunks that could not be mapped.
  ScopeExit give_up{[this] { let_go(); }};
  TRY(ask([&] {
    return wire::LayOutNamedT{.hold = hold_,
                              .devices = devices,
                              .replicated = options_.replicated && devices.size() > 1,
                              .max_bytes = most.count(),
                              .host_after = options_.host_after.count(),
                              .dtype = std::string{dtype.name}};
  }));
  TRY(reserve());
  TRY(enlarge(shape, size));
  give_up.dismiss();
  return {};
}

Result<> Attachment::grow(uint64_t rows) {
  const std::lock_guard lock{mutex_};
  TRY(check_range(0_B, 0_B));
  if (shape_.empty() || rows < shape_[0]) {
    return error(Status::invalid_argument,
                 "Segment {} is {}, and cannot grow to {} rows. A segment never shrinks.",
                 quote(segment_.name), shape_text(shape_), rows);
  }
  Shape shape = shape_;
  shape[0] = rows;
  TRY_VALUE(dtype, parse_dtype(dtype_));
  TRY_VALUE(size, size_of(dtype, shape));
  TRY(check_reach(segment_.devices, /*directly=*/false));

  const bool was_filling = filling_;
  auto enlarged = enlarge(std::move(shape), size);
  if (!enlarged && !was_filling) {
    // Even a request that was interrupted may have made this hold the filler.
    filling_ = false;
    if (enlarged.status() != Status::no_daemon) {
      (void)connection_.ask([&] { return wire::AbandonNamedT{.hold = hold_}; });
    }
  }
  return enlarged;
}

Result<> Attachment::enlarge(Shape shape, Bytes size) {
  TRY(ask([&] {
    return wire::GrowNamedT{.hold = hold_, .from_bytes = size_.count(), .bytes = size.count()};
  }));
  if (lasting_access() == Access::read) TRY(view_->allow(size_, Access::read_write));
  TRY(view_->extend(segment_, size, Access::read_write));
  shape_ = std::move(shape);
  size_ = size;
  return {};
}

Result<> Attachment::publish(Stream stream) {
  const std::lock_guard lock{mutex_};
  TRY(check_range(0_B, 0_B));
  if (!filling_) {
    return error(Status::invalid_argument, "Segment {} has nothing to publish. Grow it first.",
                 quote(segment_.name));
  }
  TRY_VALUE(heap, client_.heap_of(device_));
  const InterruptWatch interrupt;
  TRY_VALUE(drained, heap->fences().drain({device_, stream}, [&] { return !interrupt.fired(); }));
  if (interrupt.fired()) {
    return error(Status::interrupted, "Interrupted while waiting for the filler's stream.");
  }
  if (!drained) {
    return error(Status::invalid_argument,
                 "A segment cannot be published during a graph capture. End the capture first.");
  }

  const Bytes published{segment_.bytes};
  if (segment_.replicated) {
    TRY(update_replicas(connection_, hold_, segment_, device_, view_->address_of(0_B), published,
                        size_));
  }
  const bool locks = lasting_access() == Access::read;
  if (locks) TRY(view_->allow(published, Access::read));
  auto told = ask(
      [&] { return wire::PublishNamedT{.hold = hold_, .bytes = size_.count(), .shape = shape_}; });
  if (!told && locks) (void)view_->allow(published, Access::read_write);
  if (!told || !lost_) return told;
  return error(Status::not_found,
               "Segment {} was lost before it was published, since the daemon was replaced: only a "
               "restart under systemd keeps segments. What is mapped stays valid, and no other "
               "process can open it. Create the segment again.",
               quote(segment_.name));
}

}  // namespace vrampool
