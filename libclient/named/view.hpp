// A stretch of a named segment, mapped for one of this process's devices.
#pragma once

#include "libclient/link/connection.hpp"

namespace vrampool {

class SegmentView {
 public:
  // The chunks of a segment that is not replicated.
  static constexpr int32_t only_copy = -2;

  struct Place {
    AttachmentId attachment;
    int device;
    // Of a replicated segment: an index into its devices.
    int32_t copy;
    // The offset of the first chunk that is wanted.
    Bytes from;
  };

  SegmentView(Connection& connection, Place place, Reservation reservation)
      : connection_(connection), place_(place), reservation_(std::move(reservation)) {}

  // Maps the chunks that it lacks below the offset `to`, all or none.
  Result<> extend(const wire::NamedSegmentT& segment, Bytes to, Access access);
  // Of the chunks that reach past the offset `from`.
  Result<> allow(Bytes from, Access access);

  Address address_of(Bytes offset) const {
    return reservation_->base + (offset - place_.from).count();
  }
  size_t chunks() const { return mappings_.size(); }

 private:
  Result<> map_batch(const wire::NamedSegmentT& segment, std::span<const uint32_t> indices,
                     std::vector<Mapping>& fresh);
  Result<> allow(std::span<const Mapping> run, Access access);

  Connection& connection_;
  const Place place_;
  const Reservation reservation_;
  // End to end.
  std::vector<Mapping> mappings_;
};

}  // namespace vrampool
