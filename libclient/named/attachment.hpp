// What stands behind a vrampool_segment: one opening of a named segment, and its mapping.
#pragma once

#include <vrampool/segment.h>

#include "libclient/named/remote_segment.hpp"
#include "libclient/named/view.hpp"
#include "libclient/residency/client.hpp"

namespace vrampool {

// Thread-safe. <vrampool/segment.h> says what the calls do.
class Attachment {
 public:
  Attachment(PoolClient& client, AttachmentId id, SegmentOptions options)
      : client_(client),
        backend_(client.connection().backend()),
        options_(std::move(options)),
        remote_(client.connection().channel(), id) {}
  virtual ~Attachment() = default;

  Result<> open(const std::string& name) EXCLUDES(mutex_);
  Result<> refresh() EXCLUDES(mutex_);

  Result<> allocate(const Dtype& dtype, const Shape& shape) EXCLUDES(mutex_);
  Result<> grow(uint64_t rows) EXCLUDES(mutex_);
  Result<> publish(Stream stream) EXCLUDES(mutex_);

  Result<> write(Bytes offset, std::span<const std::byte> from) EXCLUDES(mutex_);
  Result<> read(Bytes offset, std::span<std::byte> to) EXCLUDES(mutex_);
  vrampool_segment_info info() const EXCLUDES(mutex_);
  // Waits for the device, and unmaps. False if a graph capture is in the way.
  bool try_unmap() EXCLUDES(mutex_);

 private:
  const std::string& name() const REQUIRES(mutex_) { return remote_.described().name; }
  Access lasting_access() const REQUIRES(mutex_);
  Result<> check_expected(std::string_view dtype, const Shape& shape, const Shape& first) const
      REQUIRES(mutex_);
  Result<> check_range(Bytes offset, Bytes size) const REQUIRES(mutex_);
  Result<std::vector<std::string>> devices_to_lay_out_on() const REQUIRES(mutex_);
  Result<> settle_on_device(std::span<const std::string> devices, bool replicated) REQUIRES(mutex_);
  Result<> reserve() REQUIRES(mutex_);
  Result<> map_published() REQUIRES(mutex_);
  Result<> enlarge(Shape shape, Bytes size) REQUIRES(mutex_);
  Result<> await_writes(Stream stream) REQUIRES(mutex_);

  PoolClient& client_;
  Backend& backend_;
  const SegmentOptions options_;

  mutable Mutex mutex_;
  // In this order, so that the chunks are unmapped before the daemon is told so.
  RemoteSegment remote_ GUARDED_BY(mutex_);
  std::optional<SegmentView> view_ GUARDED_BY(mutex_);
  int device_ GUARDED_BY(mutex_) = 0;
  // What is mapped. A filler's is ahead of what is published, and a reader's may be behind.
  std::string dtype_ GUARDED_BY(mutex_);
  Shape shape_ GUARDED_BY(mutex_);
  Bytes size_ GUARDED_BY(mutex_);
};

}  // namespace vrampool
