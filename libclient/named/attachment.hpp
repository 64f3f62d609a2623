// What stands behind a vrampool_segment: a hold on a named segment, and its mapping.
#pragma once

#include <vrampool/segment.h>

#include "libclient/named/options.hpp"
#include "libclient/named/view.hpp"
#include "libclient/residency/client.hpp"

namespace vrampool {

// Thread-safe. <vrampool/segment.h> says what the calls do.
class Attachment {
 public:
  Attachment(PoolClient& client, uint64_t hold, SegmentOptions options)
      : client_(client),
        connection_(client.connection()),
        hold_(hold),
        options_(std::move(options)) {}
  Attachment(const Attachment&) = delete;
  ~Attachment() { let_go(); }

  // attachment.cpp
  Result<> open(const std::string& name);
  Result<> refresh();
  Result<> write(Bytes offset, std::span<const std::byte> from);
  Result<> read(Bytes offset, std::span<std::byte> to);
  vrampool_segment_info info() const;
  // Waits for the device, and unmaps. False if a graph capture is in the way.
  bool try_unmap();

  // filling.cpp
  Result<> allocate(const Dtype& dtype, const Shape& shape);
  Result<> grow(uint64_t rows);
  Result<> publish(Stream stream);

 private:
  // Sends a request whose reply describes the segment, and keeps the description.
  Result<> ask(const std::function<Message()>& request);
  Result<int> choose_device(const std::vector<std::string>& devices, bool replicated) const;
  // That this process sees the devices and, if `directly`, that device_ has a link to each.
  Result<> check_reach(const std::vector<std::string>& devices, bool directly) const;
  Result<> check_expected(std::string_view dtype, const Shape& shape, const Shape& first) const;
  Result<> check_range(Bytes offset, Bytes size) const;
  Result<> reserve();
  Result<> map_published();
  Access lasting_access() const;
  void let_go();

  Result<std::vector<std::string>> chosen_devices() const;
  Result<> enlarge(Shape shape, Bytes size);

  PoolClient& client_;
  Connection& connection_;
  const uint64_t hold_;
  const SegmentOptions options_;

  mutable std::mutex mutex_;
  bool held_ = false;
  bool filling_ = false;
  bool lost_ = false;
  int device_ = 0;
  // As the daemon last described it.
  wire::NamedSegmentT segment_;
  std::optional<SegmentView> view_;
  // What is mapped. A filler's is ahead of what is published, and a reader's may be behind.
  std::string dtype_;
  Shape shape_;
  Bytes size_;
};

}  // namespace vrampool
